/*
 * A function or a program in a process of its own, as the host sees it.
 *
 * A thread of its own captures the output, learns from the monitor how the process ended, and ends
 * the future. It never waits for the end of a file, which any other fork of the host can put off,
 * but for the monitor's last packet or its death.
 */
#include "ipc/subprocess.h"

#include "base/clock.h"
#include "ipc/byte_file.h"
#include "ipc/report.h"
#include "linux/descriptor.h"
#include "linux/process/descendants.h"
#include "linux/process/process_tree.h"
#include "linux/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE ((size_t)64 << 10)
/* How much of the end of a program's errors goes into the message of its failure. */
#define QUOTED_ERRORS 1000

struct stream {
    int fd;
    char *data;
    size_t size;
    size_t capacity;
};

/*
 * `lock` guards `stopped`, `finalized` and the closing of `control`. The monitor's pid stays its
 * own until `finalized`. All from `streams` on is the thread's, and the rest is constant while that
 * runs.
 */
struct subprocess {
    struct covey__source source;
    covey_future *future;
    covey__mutex lock;
    bool stopped;
    bool finalized;
    int control;
    pid_t pid;
    pid_t monitor_pid;
    uint64_t mark;
    int64_t started;
    int64_t time_limit_ns;
    uint64_t max_output;
    bool unchecked;
    char name[128];

    struct stream streams[2];
    struct covey__proc monitor;
    int overflow; /* once output has been dropped: COVEY_ETOOBIG, COVEY_ENOMEM or COVEY_ESYSTEM */
};

static struct subprocess *subprocess_of(struct covey__source *source)
{
    return COVEY__CONTAINER(source, struct subprocess, source);
}

/*
 * Has the process killed, as a stop if `stopping`. Returns false if the outcome is already fixed.
 */
static bool request_kill(struct subprocess *process, bool stopping)
{
    covey__lock(&process->lock);
    bool in_time = !process->finalized;
    if (in_time) {
        process->stopped |= stopping;
        shutdown(process->control, SHUT_WR);
    }
    covey__unlock(&process->lock);
    return in_time;
}

static int too_late(void)
{
    return covey__error(COVEY_ETOOLATE, "the process has ended");
}

/* A socket that is broken or shut down is no failure: the process is about to end. */
static int send_signal(struct subprocess *process, int signal)
{
    int status = COVEY_OK;
    covey__lock(&process->lock);
    if (process->finalized)
        status = too_late();
    else if (send(process->control, &signal, sizeof signal, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
             errno != EPIPE && errno != ECONNRESET)
        status = covey__system_error(errno, "pass a signal on");
    covey__unlock(&process->lock);
    return status;
}

static bool cancel(struct covey__source *source, covey_future *future)
{
    (void)source;
    (void)future;
    return false;
}

static bool stop(struct covey__source *source, covey_future *future)
{
    if (request_kill(subprocess_of(source), true))
        return true;
    covey__future_await_ending(future);
    return false;
}

static bool started(struct covey__source *source, covey_future *future)
{
    return !cancel(source, future);
}

static void destroy(struct covey__source *source)
{
    free(subprocess_of(source));
}

static const struct covey__source_ops subprocess_ops = {
    .cancel = cancel,
    .stop = stop,
    .started = started,
    .destroy = destroy,
};

/* Returns false if memory is short. It leaves room for one byte past the limit, to detect it. */
static bool make_room(struct stream *stream, uint64_t limit)
{
    if (stream->size < stream->capacity)
        return true;
    size_t capacity = stream->capacity > 0 ? 2 * stream->capacity : READ_SIZE;
    if (capacity > limit)
        capacity = (size_t)limit + 1;
    char *data = realloc(stream->data, capacity);
    if (data)
        *stream = (struct stream){stream->fd, data, stream->size, capacity};
    return data != NULL;
}

/* Reads once. Returns whether there may be more at once. */
static bool capture(struct subprocess *process, struct stream *stream)
{
    if (stream->fd < 0 || process->overflow != COVEY_OK)
        return false;
    ssize_t length = -1;
    if (make_room(stream, process->max_output))
        length = read(stream->fd, stream->data + stream->size, stream->capacity - stream->size);
    else
        process->overflow = COVEY_ENOMEM;
    if (length < 0 && process->overflow == COVEY_OK && errno != EAGAIN)
        process->overflow = COVEY_ESYSTEM;
    if (length == 0)
        covey__close(&stream->fd);
    if (length > 0)
        stream->size += (size_t)length;
    if (stream->size > process->max_output) {
        stream->size--;
        process->overflow = COVEY_ETOOBIG;
    }
    if (process->overflow != COVEY_OK)
        request_kill(process, false);
    return length > 0;
}

/* Waits until the monitor has sent a packet or died, and meanwhile captures output. */
static void await_monitor(struct subprocess *process)
{
    bool capturing = process->overflow == COVEY_OK;
    struct pollfd watched[] = {{capturing ? process->streams[0].fd : -1, POLLIN, 0},
                               {capturing ? process->streams[1].fd : -1, POLLIN, 0},
                               {process->control, POLLIN, 0},
                               {process->monitor.fd, POLLIN, 0}};
    poll(watched, 4, process->monitor.fd >= 0 ? -1 : (int)(COVEY__PROC_POLL_NS / COVEY_MS(1)));
    for (int i = 0; i < 2; i++) {
        if (watched[i].revents)
            capture(process, &process->streams[i]);
    }
}

/* Waits for the monitor's next packet. Returns false if it died instead. */
static bool receive_notice(struct subprocess *process, void *packet, size_t size)
{
    for (int resets = 0;;) {
        bool alive = covey__proc_alive(&process->monitor);
        ssize_t length = recv(process->control, packet, size, MSG_DONTWAIT);
        if (length > 0)
            return true;
        /* Signals that it left unread cause one reset, ahead of its last packet. Under gVisor
         * they cause one for each try after it. */
        if (length < 0 && (errno == ENOMEM || (errno == ECONNRESET && ++resets < 2)))
            continue;
        if (!alive)
            return false;
        if (length == 0 || resets >= 2)
            covey__proc_await(&process->monitor, COVEY_FOREVER);
        else
            await_monitor(process);
    }
}

/* Reaps the monitor, and does its work if it was killed. From here on the outcome is fixed. */
static void finalize(struct subprocess *process, bool monitor_died)
{
    covey__lock(&process->lock);
    process->finalized = true;
    covey__close(&process->control);
    covey__unlock(&process->lock);
    if (monitor_died)
        covey__process_tree_kill(&COVEY__NO_PROC, process->mark, process->started);
    covey__proc_await(&process->monitor, COVEY_FOREVER);
    covey__proc_exit(&process->monitor, true);
    covey__proc_close(&process->monitor);
    for (int i = 0; i < 2; i++) {
        while (capture(process, &process->streams[i]))
            continue;
        covey__close(&process->streams[i].fd);
    }
}

static void release(struct subprocess *process)
{
    for (int i = 0; i < 2; i++)
        free(process->streams[i].data);
    covey__source_release(&process->source);
}

/* Gives the process's outcome, with its code in the future and its cause in `cause`. */
static int classify(struct subprocess *process, const struct covey__end_notice *end, char *cause,
                    size_t size)
{
    covey__describe_exit(end->exit, cause, size);
    if (process->stopped) {
        snprintf(cause, size, "was stopped");
        return COVEY_ESTOPPED;
    }
    if (process->overflow != COVEY_OK) {
        if (process->overflow == COVEY_ESYSTEM)
            snprintf(cause, size, "wrote output that could not be read");
        else
            snprintf(cause, size, "wrote more than %s (max_output is %llu bytes)",
                     process->overflow == COVEY_ENOMEM ? "memory can hold" : "its limit",
                     (unsigned long long)process->max_output);
        process->future->code = process->overflow;
        return COVEY_EFAILED;
    }
    if (end->output_cut) {
        size_t length = strlen(cause);
        snprintf(cause + length, size - length,
                 ", but its output stayed open past %s, so \"%s\" and all else that it had started "
                 "was killed",
                 end->overtime ? "its time limit" : "the wait for late output", end->killed.name);
        if (end->exit.code == 0)
            return COVEY_EOVERTIME;
    } else if (end->overtime) {
        snprintf(cause, size, "ran past its time limit of %g s",
                 (double)process->time_limit_ns / 1e9);
        return COVEY_EOVERTIME;
    }
    if (end->exit.code < 0)
        return COVEY_ECRASHED;
    process->future->code = end->exit.code;
    return end->exit.code == 0 ? COVEY_OK : COVEY_EFAILED;
}

static void format_message(char *message, size_t size, const struct subprocess *process,
                           const char *cause)
{
    const char *errors = process->streams[1].size > 0 ? process->streams[1].data : "";
    size_t end = process->streams[1].size;
    while (end > 0 && errors[end - 1] == '\n')
        end--;
    size_t start = end > QUOTED_ERRORS ? end - QUOTED_ERRORS : 0;
    while (start < end && ((unsigned char)errors[start] & 0xC0) == 0x80)
        start++;
    snprintf(message, size, "%s %s%s%.*s", process->name, cause, start < end ? ": " : "",
             (int)(end - start), errors + start);
}

/* Fills in the future, and returns the status to end it with. */
static int record(struct subprocess *process, const struct covey__end_notice *end)
{
    char cause[192];
    char message[sizeof process->name + sizeof cause + QUOTED_ERRORS + 4];
    covey_process_report report = {
        .pid = process->pid,
        .exit_code = end->exit.code,
        .signal = end->exit.signal,
        .status = classify(process, end, cause, sizeof cause),
        .truncated = process->overflow != COVEY_OK || end->output_cut,
        .run_ns = end->run_ns,
        .cpu_ns = end->cpu_ns,
        .peak_resident = end->peak_resident,
        .output = process->streams[0].data,
        .output_size = process->streams[0].size,
        .error_output = process->streams[1].data,
        .error_output_size = process->streams[1].size,
        .killed = end->killed.count,
    };
    covey_future *future = process->future;
    future->attempts = 1;
    future->pid = report.pid;
    future->exit_code = (int16_t)report.exit_code;
    future->signal = (uint8_t)report.signal;
    future->run_ns = report.run_ns;
    format_message(message, sizeof message, process, cause);
    if (!covey__report_store(future, &report, message)) {
        covey__future_format(future, "%s, and there is no memory for its output", message);
        future->code = COVEY_ENOMEM;
        return process->stopped ? COVEY_ESTOPPED : COVEY_EFAILED;
    }
    if (!process->unchecked || process->stopped)
        return report.status;
    future->code = 0;
    return COVEY_OK;
}

static void *watch(void *context)
{
    struct subprocess *process = context;
    covey__thread_name(pthread_self(), "covey", "process");
    struct covey__end_notice end = {.exit = COVEY__UNKNOWN_EXIT};
    bool received = receive_notice(process, &end, sizeof end);
    if (!received)
        end.run_ns = covey__now() - process->started;
    finalize(process, !received);
    covey__future_end(process->future, record(process, &end));
    release(process);
    return NULL;
}

static int open_stream(struct stream *stream, int *its_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return covey__system_error(errno, "make a pipe");
    stream->fd = covey__own_fd(ends[0]);
    *its_end = covey__own_fd(ends[1]);
    if (stream->fd < 0 || *its_end < 0 || fcntl(stream->fd, F_SETFL, O_NONBLOCK) != 0)
        return covey__system_error(errno, "make a pipe");
    return COVEY_OK;
}

/* The input is a file, so that a program that does not read it causes no wait and no SIGPIPE. */
static int open_stdio(struct subprocess *process, const covey_command *command, int stdio[3])
{
    stdio[STDIN_FILENO] = covey__byte_file_new(command->input, command->input_size);
    int status = stdio[STDIN_FILENO] < 0 ? stdio[STDIN_FILENO] : COVEY_OK;
    for (int i = 0; i < 2 && status == COVEY_OK && !command->inherit_output; i++)
        status = open_stream(&process->streams[i], &stdio[STDOUT_FILENO + i]);
    return status;
}

/* Returns the monitor's pid or a status. */
static int fork_monitor(struct subprocess *process, const struct covey__process_spec *spec,
                        const covey_command *command)
{
    int ends[2];
    int status = covey_pipe_new(ends, COVEY_BOTH_WAYS);
    process->control = ends[0];
    struct covey__monitor_args args = {
        *spec, covey__proc_open(getpid()), process->mark, ends[1], {-1, -1, -1}, {-1, -1}};
    if (status == COVEY_OK && command)
        status = open_stdio(process, command, args.stdio);
    for (int i = 0; i < 2; i++)
        args.captured[i] = process->streams[i].fd;
    int pid = status == COVEY_OK ? covey__fork() : status;
    if (pid == 0)
        covey__monitor_main(&args);
    covey__proc_close(&args.owner);
    covey__close(&args.control);
    for (int i = 0; i < 3; i++)
        covey__close(&args.stdio[i]);
    return pid;
}

static int launch(struct subprocess *process, const struct covey__process_spec *spec,
                  const covey_command *command)
{
    process->monitor_pid = fork_monitor(process, spec, command);
    if (process->monitor_pid < 0)
        return process->monitor_pid;
    process->monitor = covey__proc_open(process->monitor_pid);
    struct covey__start_notice start;
    if (!receive_notice(process, &start, sizeof start))
        return covey__error(COVEY_ESYSTEM, "the process was killed as it started");
    if (start.pid < 0)
        return covey__error(start.pid, "%s", start.failure);
    process->pid = start.pid;
    if (command)
        snprintf(process->name, sizeof process->name, "\"%.120s\"", command->argv[0]);
    else
        snprintf(process->name, sizeof process->name, "process %d", start.pid);

    pthread_t thread;
    int status = covey__thread_start(&thread, watch, process, 0);
    if (status == COVEY_OK) {
        pthread_detach(thread);
        return COVEY_OK;
    }
    /* The monitor reaps the process first, or a host that adopts orphans would get a zombie. */
    request_kill(process, true);
    struct covey__end_notice end;
    receive_notice(process, &end, sizeof end);
    return status;
}

int covey__subprocess_start(const struct covey__process_spec *spec, const covey_command *command,
                            covey_future **future)
{
    if (spec->time_limit_ns < 0)
        return covey__error(COVEY_EINVAL, "the time limit is negative");
    int status = covey__count_forks();
    if (status != COVEY_OK)
        return status;
    struct subprocess *process = malloc(sizeof *process);
    covey_future *made = malloc(sizeof *made);
    if (!process || !made) {
        free(process);
        free(made);
        return covey__system_error(ENOMEM, "start a process");
    }
    *process = (struct subprocess){
        .source = {&subprocess_ops, 1},
        .future = made,
        .mark = covey__process_tree_new_mark(),
        .started = covey__now(),
        .time_limit_ns = spec->time_limit_ns,
        .max_output = command ? command->max_output : 0,
        .unchecked = command && command->unchecked,
        .streams = {{.fd = -1}, {.fd = -1}},
        .monitor = COVEY__NO_PROC,
    };
    covey__future_init(made, &process->source);
    status = launch(process, spec, command);
    if (status != COVEY_OK) {
        finalize(process, process->monitor_pid > 0);
        release(process);
        free(made);
    } else if (future) {
        *future = made;
    } else {
        covey_future_free(made);
    }
    return status;
}

int covey_process_start(covey_process_fn *fn, void *context, const covey_process_options *options,
                        covey_future **future)
{
    if (future)
        *future = NULL;
    if (!fn)
        return covey__error(COVEY_EINVAL, "the function is NULL");
    covey_process_options full;
    int status = covey__read_options(&full, sizeof full, options, "covey_process_options");
    struct covey__process_spec spec = {
        NULL, fn, context, {full.keep_fds, full.keep_fd_count}, full.time_limit_ns};
    if (status == COVEY_OK)
        status = covey__check_fds(spec.kept);
    return status == COVEY_OK ? covey__subprocess_start(&spec, NULL, future) : status;
}

/* Gives a reference to the subprocess behind a future, or NULL if the future has ended. */
static int find_subprocess(covey_future *future, struct subprocess **process)
{
    *process = NULL;
    int state = covey_future_state(future);
    if (state < 0)
        return state;
    struct covey__source *source = covey__future_source(future);
    if (source && source->ops != &subprocess_ops) {
        covey__source_release(source);
        return covey__error(COVEY_ENOTSUP,
                            "the future is not that of a process, and has not ended");
    }
    *process = source ? subprocess_of(source) : NULL;
    return COVEY_OK;
}

int covey_process_signal(covey_future *future, int signal)
{
    if (signal <= 0 || signal >= NSIG)
        return covey__error(COVEY_EINVAL, "%d is not a signal", signal);
    struct subprocess *process;
    int status = find_subprocess(future, &process);
    if (status != COVEY_OK)
        return status;
    if (!process)
        return too_late();
    status = send_signal(process, signal);
    covey__source_release(&process->source);
    return status;
}

/* Returns false if the process ended meanwhile, so that the figures may be short or another's. */
static bool measure(struct subprocess *process, covey_process_report *report)
{
    struct covey__usage usage = {0};
    covey__add_descendants_usage(&usage, process->monitor_pid);
    *report = (covey_process_report){.pid = process->pid,
                                     .alive = 1,
                                     .exit_code = -1,
                                     .status = COVEY_ETIMEDOUT,
                                     .run_ns = covey__now() - process->started,
                                     .cpu_ns = usage.cpu_ns,
                                     .resident = usage.resident,
                                     .peak_resident = usage.peak_resident,
                                     .output = "",
                                     .error_output = ""};
    covey__lock(&process->lock);
    bool running = !process->finalized;
    covey__unlock(&process->lock);
    return running;
}

int covey_process_info(covey_future *future, covey_process_report *report)
{
    struct subprocess *process;
    int status = find_subprocess(future, &process);
    if (status != COVEY_OK)
        return status;
    covey_process_report full;
    bool running = process && measure(process, &full);
    if (process)
        covey__source_release(&process->source);
    if (process && !running)
        covey__future_await_ending(future);
    if (!running && !covey__report_load(future, &full))
        return covey__error(COVEY_ENOTSUP, "the future has no report of a process");
    return covey__write_report(report, &full, sizeof full, "covey_process_report");
}
