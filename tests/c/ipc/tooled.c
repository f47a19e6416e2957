/* A host with a tool inside it that, like valgrind, needs its own memory at each system call. */
#include "helpers.h"

static int awake = 1;
static int *volatile tool = &awake;

/* The linker sends the library's calls of syscall() here. */
long real_syscall(long number, ...) __asm__("__real_syscall");
long tooled_syscall(long number, long a, long b, long c, long d, long e,
                    long f) __asm__("__wrap_syscall");

long tooled_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (*tool != 1)
        __builtin_trap();
    return real_syscall(number, a, b, c, d, e, f);
}

TEST(command_runs_under_a_tool_that_lives_in_the_host)
{
    int *memory = malloc(sizeof *memory * MIB);
    require(memory);
    memory[MIB / 2] = 1;
    tool = &memory[MIB / 2];
    covey_command command = COVEY_COMMAND_INIT;
    covey_future *future;
    command.argv = (const char *const[]){"true", NULL};
    assert_ok(covey_command_start(&command, &future));
    assert_succeeds(future);
    command.argv = (const char *const[]){"/no/such/program", NULL};
    assert_refused(covey_command_start(&command, &future), COVEY_ENOTFOUND, "cannot run");
    tool = &awake;
    free(memory);
}
