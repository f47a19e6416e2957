/* Things that a test does to its own process. */
#include "support/test.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

pthread_t start_thread(void *(*run)(void *), void *context)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, run, context) == 0);
    return thread;
}

void run_in_child(void (*body)(void *), void *context)
{
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        body(context);
        _exit(0);
    }
    int status;
    require(waitpid(child, &status, 0) == child);
    require(status == 0);
}

bool is_readable(int fd, int64_t timeout_ns)
{
    struct pollfd watched = {fd, POLLIN, 0};
    require(poll(&watched, 1, (int)(timeout_ns / COVEY_MS(1))) >= 0);
    return watched.revents == POLLIN;
}

static int remove_entry(const char *path, UNUSED const struct stat *stat, UNUSED int kind,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

static char scratch_folder[] = P_tmpdir "/covey-test-XXXXXX";

static void remove_scratch_folder(void)
{
    nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void)
{
    static bool made;
    if (!made)
        require(mkdtemp(scratch_folder) && atexit(remove_scratch_folder) == 0);
    made = true;
    char name[] = "XXXXXX";
    require(chdir(scratch_folder) == 0 && mkdtemp(name) && chdir(name) == 0);
}

void copy_file(const char *from, const char *to)
{
    int in = open(from, O_RDONLY | O_CLOEXEC);
    unlink(to);
    int out = open(to, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    require(sendfile(out, in, NULL, INT32_MAX) > 0);
    close(in);
    close(out);
}

void use_one_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0);
}
