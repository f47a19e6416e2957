/* A pool's timeline: an event for each attempt, in the file that COVEY_TRACE names. */
#include "pool/trace.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "debug/trace_file.h"
#include "linux/descriptor.h"
#include "linux/module_file.h"
#include "linux/process/self_exec.h"
#include "linux/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_SIZE 65536
/* A program that is killed loses the events of this long. */
#define WRITE_AFTER_NS COVEY_MS(50)

#define LONGEST_NAME 200
#define QUOTED_SIZE (LONGEST_NAME * sizeof "\\uXXXX")
#define LONGEST_EVENT (QUOTED_SIZE + 512)
#define MOST_NAMES 16384
#define KNOWN_FUNCTIONS 251
#define KNOWN_ROWS 1021

struct covey__trace {
    struct covey__trace_file file; /* these three are constant */
    pid_t pid;
    char pool_name[QUOTED_SIZE];
    struct covey__link link; /* in `open_traces` */

    covey__futex changed; /* an event: the buffer has got its first event, or it is closing */
    covey__mutex lock;    /* guards the rest */
    bool has_thread;
    bool closing;
    pthread_t thread;
    char *names[MOST_NAMES]; /* ready to stand between quotes */
    uint16_t name_count;
    uint16_t by_hash[2 * MOST_NAMES];
    struct known_function {
        covey__code *code;
        uint64_t unloads;
        uint16_t name;
    } functions[KNOWN_FUNCTIONS];
    pid_t named_rows[KNOWN_ROWS]; /* one that is forgotten is named again */
    size_t used;
    char buffer[BUFFER_SIZE + sizeof COVEY__TRACE_END];
};

/* The pools that a program has not freed as it exits. A fork leaves the list behind. */
static struct {
    _Atomic pid_t pid;
    covey__mutex lock;
    struct covey__link list;
} open_traces;

/* The length of the UTF-8 character at `text`, or 0 if there is none. */
static size_t character_length(const unsigned char *text)
{
    if (text[0] < 0x80)
        return 1;
    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    bool valid = text[0] >= 0xc0 && text[0] < 0xf8 && code >= least[length] && code <= 0x10ffff &&
                 (code < 0xd800 || code > 0xdfff);
    return valid ? length : 0;
}

/* Makes any bytes fit to stand between the quotes of a JSON string. */
static void escape(char quoted[QUOTED_SIZE], const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t at = 0; bytes[at] != '\0' && at < LONGEST_NAME;) {
        size_t length = character_length(bytes + at);
        if (length == 0 || bytes[at] < ' ' || bytes[at] == '"' || bytes[at] == '\\') {
            quoted += snprintf(quoted, sizeof "\\uXXXX", "\\u%04x", length ? bytes[at] : 0xfffdU);
            at++;
        } else {
            memcpy(quoted, bytes + at, length);
            quoted += length;
            at += length;
        }
    }
    *quoted = '\0';
}

static uint16_t add_quoted(struct covey__trace *trace, const char *quoted)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (const char *at = quoted; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 16777619U;
    uint16_t *name;
    while (*(name = &trace->by_hash[hash++ % (2 * MOST_NAMES)]) != 0) {
        if (strcmp(trace->names[*name], quoted) == 0)
            return *name;
    }
    char *copy = trace->name_count + 1 < MOST_NAMES ? malloc(strlen(quoted) + 1) : NULL;
    if (copy) {
        *name = ++trace->name_count;
        trace->names[*name] = memcpy(copy, quoted, strlen(quoted) + 1);
    }
    return *name;
}

static uint16_t add_name(struct covey__trace *trace, const char *text)
{
    char quoted[QUOTED_SIZE];
    escape(quoted, text);
    return add_quoted(trace, quoted);
}

/* A name never changes, and whoever has its number has seen it written. */
const char *covey__trace_export_name(const struct covey__trace *trace, uint16_t name)
{
    return trace->names[name];
}

uint16_t covey__trace_import_name(struct covey__trace *trace, const char *exported)
{
    covey__lock(&trace->lock);
    uint16_t name = add_quoted(trace, exported);
    covey__unlock(&trace->lock);
    return name;
}

uint16_t covey__trace_name(struct covey__trace *trace, const char *text)
{
    covey__lock(&trace->lock);
    uint16_t name = add_name(trace, text);
    covey__unlock(&trace->lock);
    return name;
}

/* One that has no symbol is named as in "importer+0x11a9". */
static uint16_t add_function(struct covey__trace *trace, uintptr_t address)
{
    struct covey__module_file module = {0};
    uint16_t name = 0;
    if (covey__module_file_find(&module, address)) {
        const char *symbol = covey__module_function_at(&module, address);
        const char *slash = strrchr(module.path, '/');
        char location[LONGEST_NAME];
        snprintf(location, sizeof location, "%.150s+0x%zx", slash ? slash + 1 : module.path,
                 (size_t)(address - module.bias));
        name = add_name(trace, symbol ? symbol : location);
    }
    covey__module_file_close(&module);
    return name;
}

COVEY__OUT_OF_LINE uint16_t covey__trace_function(struct covey__trace *trace, covey__code *code)
{
    uint64_t unloads = covey__library_unloads();
    covey__lock(&trace->lock);
    struct known_function *known = &trace->functions[(uintptr_t)code % KNOWN_FUNCTIONS];
    if (known->code != code || known->unloads != unloads)
        *known = (struct known_function){code, unloads, add_function(trace, (uintptr_t)code)};
    uint16_t name = known->name;
    covey__unlock(&trace->lock);
    return name;
}

/* Events for which the file has no room are lost, and the pool goes on. */
static void write_buffer(struct covey__trace *trace)
{
    if (trace->used > 0)
        covey__trace_file_add(&trace->file, trace->buffer, trace->used);
    trace->used = 0;
}

void covey__trace_flush(struct covey__trace *trace)
{
    if (!trace)
        return;
    covey__lock(&trace->lock);
    write_buffer(trace);
    covey__unlock(&trace->lock);
}

static void *write_when_due(void *context)
{
    struct covey__trace *trace = context;
    for (bool closing = false, due = false; !closing;) {
        struct covey__wait wait = covey__event_wait(&trace->changed, COVEY_FOREVER);
        covey__lock(&trace->lock);
        if (due)
            write_buffer(trace);
        due = trace->used > 0;
        closing = trace->closing;
        covey__unlock(&trace->lock);
        if (due)
            wait.deadline = covey__deadline(WRITE_AFTER_NS);
        if (!closing)
            covey__wait_asleep(&wait);
    }
    return NULL;
}

COVEY__PRINTF(2, 3) static void add_event(struct covey__trace *trace, const char *format, ...)
{
    if (trace->used + LONGEST_EVENT > BUFFER_SIZE)
        write_buffer(trace);
    va_list arguments;
    va_start(arguments, format);
    trace->used += (size_t)vsnprintf(trace->buffer + trace->used, LONGEST_EVENT, format, arguments);
    va_end(arguments);
}

/* As microseconds. Integers, since "%f" would take its decimal point from the host's locale. */
#define US_FORMAT "%lld.%03d"
#define US(ns) (long long)((ns) > 0 ? (ns) / 1000 : 0), (int)((ns) > 0 ? (ns) % 1000 : 0)

void covey__trace_attempt(struct covey__trace *trace, struct covey__job *job, pid_t tid,
                          const char *outcome)
{
    const covey_future *future = &job->future;
    if (job->traced_attempts == (uint8_t)future->attempts)
        return;
    job->traced_attempts = (uint8_t)future->attempts;
    int64_t start = covey__after(job->submitted_ns, future->queued_ns) - trace->file.start_ns;
    covey__lock(&trace->lock);
    bool was_empty = trace->used == 0;
    if (trace->named_rows[(unsigned)tid % KNOWN_ROWS] != tid) {
        trace->named_rows[(unsigned)tid % KNOWN_ROWS] = tid;
        add_event(trace,
                  ",\n{\"name\":\"thread_name\",\"ph\":\"M\",\"pid\":%d,\"tid\":%d,"
                  "\"args\":{\"name\":\"%s-%u\"}}",
                  trace->pid, tid, trace->pool_name, job->holder);
    }
    add_event(trace,
              ",\n{\"name\":\"%s\",\"cat\":\"task\",\"ph\":\"X\",\"ts\":" US_FORMAT
              ",\"dur\":" US_FORMAT ",\"pid\":%d,\"tid\":%d,\"args\":{\"wait_us\":" US_FORMAT
              ",\"outcome\":\"%s\",\"attempt\":%d}}",
              job->name != 0 ? trace->names[job->name] : "task", US(start), US(future->run_ns),
              trace->pid, tid, US(future->queued_ns), outcome, future->attempts);
    if (was_empty && !trace->has_thread && !trace->closing) {
        trace->has_thread =
            covey__thread_start(&trace->thread, write_when_due, trace, 0) == COVEY_OK;
        if (trace->has_thread)
            covey__thread_name(trace->thread, "covey", "trace");
    }
    if (!trace->has_thread)
        write_buffer(trace);
    covey__unlock(&trace->lock);
    if (was_empty)
        covey__event_signal(&trace->changed);
}

/* The first caller in each process makes the list, and any other waits for that. */
static void lock_open_traces(void)
{
    pid_t self = getpid();
    for (pid_t seen; (seen = atomic_load(&open_traces.pid)) != self;) {
        if (seen != -self && atomic_compare_exchange_strong(&open_traces.pid, &seen, -self)) {
            atomic_store(&open_traces.lock.word, 0);
            covey__list_init(&open_traces.list);
            atomic_store(&open_traces.pid, self);
        }
    }
    covey__lock(&open_traces.lock);
}

/* It waits for no lock for long, since a signal handler may call exit(). */
__attribute__((destructor)) static void write_at_exit(void)
{
    if (atomic_load(&open_traces.pid) != getpid() || !covey__try_lock(&open_traces.lock))
        return;
    for (struct covey__link *link = open_traces.list.next; link != &open_traces.list;
         link = link->next) {
        struct covey__trace *trace = COVEY__CONTAINER(link, struct covey__trace, link);
        int64_t deadline = covey__deadline(WRITE_AFTER_NS);
        bool locked;
        while (!(locked = covey__try_lock(&trace->lock)) && !covey__passed(deadline))
            covey__sleep(COVEY_MS(0.1));
        if (locked) {
            write_buffer(trace);
            covey__unlock(&trace->lock);
        }
    }
    covey__unlock(&open_traces.lock);
}

int covey__trace_open(struct covey__trace **opened, const char *pool_name)
{
    *opened = NULL;
    const char *path = covey__is_privileged() ? NULL : getenv("COVEY_TRACE");
    if (!path || path[0] == '\0')
        return COVEY_OK;
    struct covey__trace *trace = calloc(1, sizeof *trace);
    if (!trace)
        return covey__system_error(ENOMEM, "start a trace");
    int status = covey__trace_file_open(&trace->file, path);
    if (status != COVEY_OK) {
        free(trace);
        return status;
    }
    trace->pid = getpid();
    escape(trace->pool_name, pool_name);
    lock_open_traces();
    covey__list_insert(&open_traces.list, &trace->link);
    covey__unlock(&open_traces.lock);
    *opened = trace;
    return COVEY_OK;
}

void covey__trace_finish(struct covey__trace *trace)
{
    if (!trace)
        return;
    covey__lock(&trace->lock);
    write_buffer(trace);
    trace->closing = true;
    bool has_thread = trace->has_thread;
    trace->has_thread = false;
    covey__unlock(&trace->lock);
    covey__event_signal(&trace->changed);
    if (has_thread)
        pthread_join(trace->thread, NULL);
}

void covey__trace_close(struct covey__trace *trace)
{
    if (!trace)
        return;
    covey__trace_finish(trace);
    lock_open_traces();
    covey__list_remove(&trace->link);
    covey__unlock(&open_traces.lock);
    covey__close(&trace->file.fd);
    for (size_t i = 1; i <= trace->name_count; i++)
        free(trace->names[i]);
    free(trace);
}
