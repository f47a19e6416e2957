/* Assertions on statuses, messages and futures, which report the line of the test. */
#include "support/test.h"

#include <string.h>

void check_status(int status, int wanted, const char *call, const char *file, int line)
{
    if (status == wanted)
        return;
    print_error("%s gave %d (%s), not %d (%s); last error: %s\n", call, status,
                covey_strerror(status), wanted, covey_strerror(wanted), covey_last_error());
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part))
        return;
    print_error("\"%s\" does not contain \"%s\"\n", text, part);
    _fail(file, line);
}

static const void *await_outcome(covey_future *future, int wanted, size_t *size, const char *file,
                                 int line)
{
    const void *data = NULL;
    int status = covey_future_result(future, PATIENCE, &data, size);
    if (status != wanted)
        print_error("the future's message: %s\n", covey_future_message(future));
    check_status(status, wanted, "the future", file, line);
    return data;
}

void check_end(covey_future *future, int wanted, const char *cause, const char *file, int line)
{
    await_outcome(future, wanted, NULL, file, line);
    check_contains(covey_future_message(future), cause, file, line);
    covey_future_free(future);
}

void check_result(covey_future *future, const void *data, size_t size, const char *file, int line)
{
    size_t result_size = 0;
    const void *result = await_outcome(future, COVEY_OK, &result_size, file, line);
    _assert_int_equal(result_size, size, file, line);
    _assert_true(size == 0 || memcmp(result, data, size) == 0, "the result differs", file, line);
    covey_future_free(future);
}

int64_t checked_number(covey_future *future, const char *file, int line)
{
    size_t size = 0;
    const void *result = await_outcome(future, COVEY_OK, &size, file, line);
    _assert_int_equal(size, sizeof(int64_t), file, line);
    int64_t number = number_in(result);
    covey_future_free(future);
    return number;
}

covey_future_report report_of(covey_future *future)
{
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    assert_int_not_equal(covey_future_result(future, PATIENCE, NULL, NULL), COVEY_ETIMEDOUT);
    assert_ok(covey_future_info(future, &report));
    return report;
}
