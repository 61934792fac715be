/* `with_pid PID PROGRAM...` runs a program under a chosen, free process id. */
#define _GNU_SOURCE
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    pid_t wanted = count > 2 ? atoi(words[1]) : 0;
    struct clone_args request = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
    pid_t child = syscall(SYS_clone3, &request, sizeof request);
    if (child == 0) execv(words[2], words + 2);
    int status;
    return child != wanted || waitpid(child, &status, 0) != child || status != 0;
}
