/* The report of a process that has ended, kept in its future's payload. */
#include "ipc/report.h"

#include <string.h>

#define MAGIC "covey-report-1"

/* The end of a payload. The message, the output and the errors precede it, each with a zero. */
struct trailer {
    covey_process_report report;
    char magic[16];
};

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
    struct trailer trailer = {*report, MAGIC};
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
    if (memcmp(trailer.magic, MAGIC, sizeof MAGIC) != 0)
        return false;
    *report = trailer.report;
    report->error_output = take_last(future->payload, &left, report->error_output_size);
    report->output = take_last(future->payload, &left, report->output_size);
    return report->error_output && report->output;
}
