/* Opens and closes a library, and forks, as each line of its input says. A tool without root must
   read the recorder's memory through whichever of the two processes still has the library. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    char line[32];
    void *library = dlopen(words[1], RTLD_NOW);
    pid_t child = 0;
    for (puts("ready"); fflush(stdout), fgets(line, sizeof line, stdin); puts("done")) {
        if (!strcmp(line, "open\n")) {
            library = dlopen(words[1], RTLD_NOW);
        } else if (!strcmp(line, "close\n")) {
            dlclose(library);
        } else if (!strcmp(line, "call\n")) {
            unsigned (*outer)(unsigned) = dlsym(library, "outer");
            outer(1);
        } else if (!strcmp(line, "fork\n") && (child = fork()) == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (;;) pause();
        } else if (!strcmp(line, "reap\n")) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
        }
    }
}
