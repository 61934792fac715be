/* A sleep that a signal cuts short, and then an `execveat`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static void handle(int signal) {}

int main(int count, char **words, char **environment) {
    signal(SIGALRM, handle);
    struct timeval period = {.tv_usec = 200000};
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, 0);
    sleep(60);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
    fexecve(open("/bin/true", O_RDONLY), words, environment);
    return 1;
}
