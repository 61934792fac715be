// Threads that only wait: for a latch, and between OpenMP's parallel regions.
#include <latch>
#include <omp.h>
#include <thread>
#include <unistd.h>

int main() {
    for (int round = 0; round < 5; round++) {
        std::latch latch(1);
        std::jthread waiter([&] { latch.wait(); });
        usleep(20000);
        latch.count_down();
#pragma omp parallel num_threads(3)
        if (omp_get_thread_num() == 0) usleep(20000);
    }
}
