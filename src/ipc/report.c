/* A process's report: measured while it runs, and kept in its future's payload afterwards. */
#include "ipc/report.h"

#include "os/descriptor.h"
#include "os/proc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SEAL "covey-report-1"

/* The end of a payload. The message, the output and the errors precede it, each with a zero. */
struct trailer {
    covey_process_report report;
    char seal[16];
};

struct census {
    covey_process_report *report;
    pid_t keeper;
    uint64_t keeper_born;
};

static int64_t reaped_ns(const struct covey__proc_stat *stat)
{
    return (int64_t)stat->reaped_ticks * (COVEY_SECONDS(1) / sysconf(_SC_CLK_TCK));
}

static bool descends(const struct census *census, struct covey__proc_stat stat)
{
    while (stat.parent != census->keeper) {
        if (stat.born < census->keeper_born || !covey__proc_stat(stat.parent, &stat))
            return false;
    }
    return true;
}

/* A line of /proc/PID/status, such as "VmRSS: 12 kB", in bytes. */
static uint64_t bytes_in(const char *status, const char *name)
{
    const char *line = strstr(status, name);
    return line ? strtoull(line + strlen(name), NULL, 10) * 1024 : 0;
}

static void count_if_descendant(int pid, void *context)
{
    const struct census *census = context;
    covey_process_report *report = census->report;
    struct covey__proc_stat stat;
    if (!covey__proc_stat(pid, &stat) || !descends(census, stat))
        return;
    report->cpu_ns += covey__proc_cpu_ns(pid) + reaped_ns(&stat);
    char path[32];
    char status[4096];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (!covey__read_text(path, status, sizeof status))
        return;
    report->resident += bytes_in(status, "\nVmRSS:");
    uint64_t peak = bytes_in(status, "\nVmHWM:");
    if (peak > report->peak_resident)
        report->peak_resident = peak;
}

void covey__report_measure(covey_process_report *report, pid_t keeper)
{
    struct covey__proc_stat stat;
    if (!covey__proc_stat(keeper, &stat))
        return;
    report->cpu_ns += reaped_ns(&stat);
    covey__each_number("/proc", count_if_descendant, &(struct census){report, keeper, stat.born});
}

static char *append(char *at, const char *text, size_t size)
{
    if (size > 0)
        memcpy(at, text, size);
    at[size] = '\0';
    return at + size + 1;
}

bool covey__report_store(covey_future *future, const covey_process_report *report,
                         const char *message)
{
    struct trailer trailer = {*report, SEAL};
    trailer.report.output = trailer.report.error_output = NULL;
    size_t texts = strlen(message) + 1 + report->output_size + 1 + report->error_output_size + 1;
    char *at = covey__future_reserve(future, NULL, texts + sizeof trailer);
    if (!at)
        return false;
    at = append(at, message, strlen(message));
    at = append(at, report->output, report->output_size);
    at = append(at, report->error_output, report->error_output_size);
    memcpy(at, &trailer, sizeof trailer);
    return true;
}

/* Takes a text of `size` bytes and its zero off the end of the first `*left` bytes. */
static const char *take_last(const char *payload, size_t *left, size_t size)
{
    if (size >= *left || payload[*left - 1] != '\0')
        return NULL;
    *left -= size + 1;
    return payload + *left;
}

bool covey__report_load(const covey_future *future, covey_process_report *report)
{
    struct trailer trailer;
    if (future->size < sizeof trailer)
        return false;
    size_t left = future->size - sizeof trailer;
    memcpy(&trailer, (const char *)future->payload + left, sizeof trailer);
    if (memcmp(trailer.seal, SEAL, sizeof SEAL) != 0)
        return false;
    *report = trailer.report;
    report->error_output = take_last(future->payload, &left, report->error_output_size);
    report->output = take_last(future->payload, &left, report->output_size);
    return report->error_output && report->output;
}
