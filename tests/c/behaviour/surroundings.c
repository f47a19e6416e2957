/* What workers take over from the program, their streams, and replacements that do not start. */
#include "support/test.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static TASK(name_the_locale)
{
    const char *name = setlocale(LC_ALL, NULL);
    return covey_return(task, name, strlen(name));
}

POOL_TEST(workers_have_the_programs_locale, LOCAL)
{
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        skip();
    covey_pool *pool = new_pool(1);
    char name[512];
    snprintf(name, sizeof name, "%s", setlocale(LC_ALL, NULL));
    assert_gives(submit(pool, name_the_locale, NULL, 0), name, strlen(name));
    covey_pool_free(pool);
}

static TASK(read_library_path)
{
    const char *path = getenv("LD_LIBRARY_PATH");
    path = path ? path : "unset";
    return covey_return(task, path, strlen(path));
}

POOL_TEST(workers_have_the_programs_present_library_path, LOCAL)
{
    setenv("LD_LIBRARY_PATH", "some/folder", 1);
    covey_pool *pool = new_pool(1);
    assert_gives(submit(pool, read_library_path, NULL, 0), "some/folder", 11);
    covey_pool_free(pool);
    unsetenv("LD_LIBRARY_PATH");
    pool = new_pool(1);
    assert_gives(submit(pool, read_library_path, NULL, 0), "unset", 5);
    covey_pool_free(pool);
}

static int open_log(UNUSED covey_task *task, UNUSED const void *arg, UNUSED size_t size,
                    void **context)
{
    *context = fopen("log", "ae");
    return !*context || fputs("i", *context) < 0;
}

static TASK(write_to_log)
{
    return fputs("t", covey_task_context(task)) < 0;
}

POOL_TEST(a_crash_loses_nothing_that_earlier_tasks_wrote_to_a_stream, ISOLATES | LOCAL)
{
    enter_scratch_folder();
    covey_pool *pool = new_pool_with_init(1, open_log, NULL, 0);
    for (int i = 0; i < 3; i++)
        covey_future_free(submit(pool, write_to_log, NULL, 0));
    assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "SIGKILL");
    char text[5] = "";
    int log = open("log", O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(log, text, 4), 4);
    assert_string_equal(text, "ittt");
    close(log);
    covey_pool_free(pool);
}

#ifdef __GLIBC__
static void *hold_stream(void *context)
{
    struct gate *gate = context;
    FILE *stream = fopen("/dev/null", "re");
    require(stream);
    flockfile(stream); /* as a blocked read does */
    gate_pass(*gate);
    funlockfile(stream);
    fclose(stream);
    return NULL;
}

static TASK(start_reader)
{
    static struct gate gate;
    gate = gate_in(arg);
    pthread_detach(start_thread(hold_stream, &gate));
    gate_await(gate, 1);
    return 0;
}

POOL_TEST(a_thread_that_waits_to_read_a_stream_holds_up_no_task, EXECS)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = gate_new();
    assert_succeeds(submit(pool, start_reader, &gate, sizeof gate));
    gate_open(gate);
    covey_pool_free(pool);
}
#endif

static int hang_unless_first(UNUSED covey_task *task, const void *arg, UNUSED size_t size,
                             UNUSED void **context)
{
    if (gate_arrive(gate_in(arg)) > 0)
        gate_pass(gate_in(arg));
    return 0;
}

POOL_TEST(a_replacement_that_hangs_in_its_initializer_lets_the_pool_end, ISOLATES | LOCAL)
{
    struct gate gate = gate_new();
    covey_pool *pool = new_pool_with_init(1, hang_unless_first, &gate, sizeof gate);
    assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "SIGKILL");
    gate_await(gate, 3);
    assert_ok(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE));
    covey_pool_free(pool);
}
