/* A pool as a guest in a program: its descriptors, output, signals, libraries and forks. */
#include "support/test.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns 0 or the errno. It first opens files, which would take a number that is free. */
static TASK(write_to_descriptor)
{
    int others[20];
    for (size_t i = 0; i < COUNT(others); i++)
        others[i] = open("/dev/null", O_WRONLY | O_CLOEXEC);
    int error = write((int)number_in(arg), "x", 1) == 1 ? 0 : errno;
    for (size_t i = 0; i < COUNT(others); i++)
        close(others[i]);
    return return_number(task, error);
}

POOL_TEST(workers_keep_only_the_descriptors_that_are_listed, ISOLATES | LOCAL)
{
    int stale[2];
    int kept[2];
    assert_int_equal(pipe(stale), 0);
    assert_int_equal(pipe2(kept, O_CLOEXEC), 0);
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.keep_fds = &kept[1];
    options.keep_fd_count = 1;
    covey_pool *pool = new_pool_with(&options);
    close(kept[1]);
    close(stale[1]);

    char byte;
    for (int worker = 0; worker < 2; worker++) {
        assert_int_equal(take_number(submit_number(pool, write_to_descriptor, stale[1])), EBADF);
        assert_int_equal(take_number(submit_number(pool, write_to_descriptor, kept[1])), 0);
        assert_int_equal(read(kept[0], &byte, 1), 1);
        assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "");
    }
    assert_int_equal(read(stale[0], &byte, 1), 0);
    covey_pool_free(pool);
    assert_int_equal(read(kept[0], &byte, 1), 0);
    close(stale[0]);
    close(kept[0]);
}

static TASK(print)
{
    return fputs(arg, stdout) < 0;
}

POOL_TEST(the_hosts_buffered_output_appears_once_and_a_tasks_is_not_lost, ISOLATES | LOCAL)
{
    int saved = dup(STDOUT_FILENO);
    int capture = memfd_create("capture", 0);
    dup2(capture, STDOUT_FILENO);
    fputs("[host]", stdout);
    covey_pool *pool = new_pool(1);
    fflush(stdout);
    covey_future_free(submit_number(pool, task_exit, 0));
    covey_future_free(submit(pool, print, "[task]", 7));
    covey_pool_free(pool);
    dup2(saved, STDOUT_FILENO);

    char text[64] = "";
    assert_true(pread(capture, text, sizeof text - 1, 0) > 0);
    assert_string_equal(text, "[host][task]");
    close(capture);
    close(saved);
}

static struct gate handler_ran;

static void note_exit(void)
{
    gate_arrive(handler_ran);
}

POOL_TEST(the_hosts_exit_handlers_do_not_run_in_workers, FORKS)
{
    handler_ran = gate_new();
    atexit(note_exit);
    covey_pool *pool = new_pool(2);
    covey_future *future = submit_number(pool, task_exit, 7);
    assert_int_equal(report_of(future).exit_code, REPORTED_EXIT(7, true));
    assert_ends(future, COVEY_ECRASHED, "exited with code");
    covey_pool_free(pool);
    assert_int_equal(gate_arrivals(handler_ran), 0);
}

static void ignore_signal(UNUSED int signal)
{
}

static TASK(raise_as_found)
{
    return raise((int)number_in(arg));
}

POOL_TEST(workers_start_without_the_hosts_handlers_and_mask, ISOLATES | LOCAL)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGUSR1, ignore_signal);
    covey_pool *pool = new_pool(1);
    assert_ends(submit_number(pool, raise_as_found, SIGUSR1), COVEY_ECRASHED, "SIGUSR1");
    assert_ends(submit_number(pool, raise_as_found, SIGUSR2), COVEY_ECRASHED, "SIGUSR2");
    covey_pool_free(pool);
}

POOL_TEST(a_pool_leaves_the_hosts_signals_alone, LOCAL)
{
    struct sigaction before[NSIG] = {0};
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, NULL, &before[signal]);
    covey_pool *pool = new_pool(2);
    gate_open(occupy(pool));
    for (int signal = 1; signal < NSIG; signal++) {
        struct sigaction after = {0};
        sigaction(signal, NULL, &after);
        assert_true(after.sa_handler == before[signal].sa_handler);
    }

    /* A thread of the pool that took this signal would end the process. */
    sigset_t wanted;
    sigset_t mask;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, &mask);
    assert_false(sigismember(&mask, SIGINT));
    kill(getpid(), SIGUSR1);
    sleep_ns(A_MOMENT);
    assert_int_equal(sigwaitinfo(&wanted, NULL), SIGUSR1);
    covey_pool_free(pool);
}

static TASK(read_process_group)
{
    return return_number(task, getpgrp());
}

POOL_TEST(workers_stay_in_the_hosts_group_and_leave_no_zombie, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(2);
    assert_int_equal(take_number(submit(pool, read_process_group, NULL, 0)), getpgrp());
    assert_ends(submit_number(pool, task_exit, 1), COVEY_ECRASHED, "");
    covey_pool_free(pool);
    assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
}

POOL_TEST(tasks_may_come_from_libraries_loaded_before_or_after_the_pool, LOCAL)
{
    void *libraries[2];
    covey_fn *before = load_task(PLUGIN_1, &libraries[0]);
    covey_pool *pool = new_pool(1);
    enter_scratch_folder();
    copy_file(PLUGIN_2, "by a relative name.so");
    covey_fn *after = load_task("./by a relative name.so", &libraries[1]);
    assert_int_equal(take_number(submit(pool, before, NULL, 0)), 1);
    assert_int_equal(take_number(submit(pool, after, NULL, 0)), 2);
    covey_pool_free(pool);
    dlclose(libraries[0]);
    dlclose(libraries[1]);
}

POOL_TEST(a_library_loaded_in_the_place_of_a_closed_one_is_told_apart, LOCAL)
{
    covey_pool *pool = new_pool(1);
    for (int i = 0; i < 4; i++) {
        void *library;
        covey_fn *fn = load_task(i % 2 ? PLUGIN_2 : PLUGIN_1, &library);
        assert_int_equal(take_number(submit(pool, fn, NULL, 0)), i % 2 + 1);
        dlclose(library);
    }
    covey_pool_free(pool);
}

POOL_TEST(a_library_that_has_changed_or_gone_fails_its_task, ISOLATES | LOCAL)
{
    covey_pool *pool = new_pool(1);
    void *library;
    enter_scratch_folder();
    copy_file(PLUGIN_1, "plugin.so");
    covey_fn *fn = load_task("./plugin.so", &library);
    unlink("plugin.so");
    assert_ends(submit(pool, fn, NULL, 0), COVEY_EFAILED, "plugin.so");
    copy_file(PLUGIN_2, "plugin.so");
    assert_ends(submit(pool, fn, NULL, 0), COVEY_EFAILED, "plugin.so");
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    covey_pool_free(pool);
    dlclose(library);
}

/* It never succeeds with the old code. */
static void replace_a_plugin(const char *first, const char *second)
{
    covey_pool *pool = new_pool(1);
    void *library;
    enter_scratch_folder();
    copy_file(first, "plugin.so");
    assert_int_equal(take_number(submit(pool, load_task("./plugin.so", &library), NULL, 0)), 1);
    dlclose(library);
    if (dlopen("./plugin.so", RTLD_LAZY | RTLD_NOLOAD)) {
        covey_pool_free(pool);
#ifdef __GLIBC__
        fail_msg("the pool keeps the plugin loaded");
#endif
        skip(); /* musl never unloads a library */
    }
    unlink("plugin.so");
    copy_file(second, "plugin.so");
    covey_fn *fn = load_task("./plugin.so", &library);
    assert_ends(submit(pool, fn, NULL, 0), COVEY_EFAILED, "another build of");
    assert_ends(submit_number(pool, task_raise, SIGKILL), COVEY_ECRASHED, "");
    assert_int_equal(take_number(submit(pool, fn, NULL, 0)), 2);
    covey_pool_free(pool);
    dlclose(library);
}

POOL_TEST(a_plugin_that_was_rebuilt_never_runs_its_old_code, ISOLATES | LOCAL)
{
    replace_a_plugin(PLUGIN_1, PLUGIN_2);
}

POOL_TEST(a_rebuilt_plugin_is_told_apart_without_a_build_id, ISOLATES | LOCAL)
{
    replace_a_plugin(BARE_PLUGIN_1, BARE_PLUGIN_2);
}

static TASK(write_to_nobody)
{
    int ends[2];
    require(pipe(ends) == 0 && close(ends[0]) == 0);
    int error = write(ends[1], "x", 1) < 0 ? errno : 0;
    close(ends[1]);
    return return_number(task, error);
}

POOL_TEST(a_signal_that_the_host_ignores_is_ignored_in_its_workers, ISOLATES | LOCAL)
{
    signal(SIGPIPE, SIG_IGN);
    covey_pool *pool = new_pool(1);
    signal(SIGPIPE, SIG_DFL);
    assert_int_equal(take_number(submit(pool, write_to_nobody, NULL, 0)), EPIPE);
    covey_pool_free(pool);
    pool = new_pool(1);
    assert_ends(submit(pool, write_to_nobody, NULL, 0), COVEY_ECRASHED, "SIGPIPE");
    covey_pool_free(pool);
}

POOL_TEST(a_function_that_is_in_no_library_is_refused, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    void *memory = malloc(16);
    covey_fn *fn;
    memcpy(&fn, &memory, sizeof fn);
    assert_refused(covey_submit(pool, fn, NULL, 0, NULL), COVEY_EINVAL, "function");
    free(memory);
    covey_pool_free(pool);
}

struct handles {
    covey_pool *pool;
    covey_future *ended;
    covey_future *queued;
    covey_promise *promise;
    covey_set *set;
    covey_shared *shared;
    covey_map *map;
};

static void free_handles(const struct handles *all)
{
    covey_map_free(all->map);
    covey_shared_free(all->shared);
    covey_set_free(all->set);
    covey_promise_free(all->promise);
    covey_future_free(all->queued);
    covey_future_free(all->ended);
    covey_pool_free(all->pool);
}

static void use_the_parents_handles(void *context)
{
    const struct handles *all = context;
    const void *data;
    require(covey_future_result(all->ended, 0, &data, NULL) == COVEY_OK && number_in(data) == 49);
    const int statuses[] = {
        covey_submit(all->pool, task_nothing, NULL, 0, NULL),
        covey_pool_shutdown(all->pool, COVEY_SHUTDOWN_STOP, COVEY_FOREVER),
        covey_pool_stats(all->pool, NULL),
        covey_worker_stats(all->pool, 0, NULL),
        covey_shared_new(&(covey_shared *){NULL}, all->pool, "", 1),
        covey_map_array(&(covey_map *){NULL}, all->pool, task_nothing, "", 1, 1, NULL),
        covey_future_result(all->queued, COVEY_FOREVER, NULL, NULL),
        covey_future_state(all->queued),
        covey_future_cancel(all->queued),
        covey_future_stop(all->queued),
        covey_promise_return(all->promise, NULL, 0),
        covey_set_next(all->set, COVEY_FOREVER, NULL, NULL),
        covey_set_fd(all->set),
        covey_map_next(all->map, COVEY_FOREVER, NULL, NULL),
    };
    for (size_t i = 0; i < COUNT(statuses); i++)
        require(statuses[i] == COVEY_EFORKED);
    free_handles(all);
}

POOL_TEST(a_forked_child_cannot_use_or_harm_its_parents_handles, LOCAL)
{
    struct handles all = {.pool = new_pool(1)};
    all.ended = submit_number(all.pool, task_square, 7);
    assert_int_equal(report_of(all.ended).status, COVEY_OK);
    struct gate busy = occupy(all.pool);
    all.queued = submit(all.pool, task_nothing, NULL, 0);
    assert_ok(covey_promise_new(&all.promise, NULL));
    assert_ok(covey_set_new(&all.set));
    assert_ok(covey_set_add(all.set, all.queued, NULL));
    assert_ok(covey_shared_new(&all.shared, all.pool, "", 1));
    assert_ok(covey_map_array(&all.map, all.pool, task_echo, "m", 1, 1, NULL));

    run_in_child(use_the_parents_handles, &all);

    gate_open(busy);
    covey_future *future;
    assert_ok(covey_set_next(all.set, PATIENCE, &future, NULL));
    assert_succeeds(future);
    assert_ok(covey_map_next(all.map, PATIENCE, &future, NULL));
    assert_gives(future, "m", 1);
    free_handles(&all);
}
