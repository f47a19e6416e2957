/*
 * render_graphs SECONDS FILE.gv...: draws each graph as FILE.gv.svg, with libgraphviz.
 *
 * That library is not thread-safe, and some of its layouts run for hours. So each worker process
 * has a context of its own, each file has a time limit, and a file that fails costs only itself.
 */
#include <covey.h>
#include <gvc.h>

#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int open_graphviz(covey_task *task, const void *arg, size_t size, void **context)
{
    (void)arg;
    (void)size;
    agseterr(AGMAX); /* keeps messages for aglasterr() instead of printing them */
    *context = gvContext();
    return *context ? 0 : covey_fail(task, 1, "cannot start graphviz");
}

static void close_graphviz(void *context)
{
    gvFreeContext(context);
}

static int fail_as_graphviz_says(covey_task *task, const char *step)
{
    char *said = agreseterrors() ? aglasterr() : NULL;
    const char *why = said ? said : "no graph";
    int code = covey_fail(task, 1, "cannot %s it: %.*s", step, (int)strcspn(why, "\n"), why);
    free(said);
    return code;
}

static int draw(covey_task *task, Agraph_t *graph)
{
    GVC_t *graphviz = covey_task_context(task);
    if (gvLayout(graphviz, graph, "dot") != 0)
        return fail_as_graphviz_says(task, "lay out");
    char *svg = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&svg, &size);
    int failed = !stream || gvRender(graphviz, graph, "svg", stream) != 0;
    if (stream)
        failed |= fclose(stream);
    int code = failed ? covey_fail(task, 1, "cannot draw it") : covey_return(task, svg, size);
    free(svg);
    gvFreeLayout(graphviz, graph);
    return code;
}

/* The task: a path in, a picture out. It writes no file, so a kill leaves none half written. */
static int render(covey_task *task, const void *path, size_t size)
{
    (void)size;
    FILE *file = fopen(path, "re");
    if (!file)
        return covey_fail(task, errno, "%s", strerror(errno));
    agreseterrors();
    agreadline(1);
    Agraph_t *graph = agread(file, NULL);
    /* The parser is global, and would take the rest of this file for the start of the next. */
    for (Agraph_t *extra; graph && (extra = agread(file, NULL));)
        agclose(extra);
    fclose(file);
    if (!graph)
        return fail_as_graphviz_says(task, "read");
    int code = draw(task, graph);
    agclose(graph);
    return code;
}

static void check(int status)
{
    if (status != COVEY_OK)
        errx(2, "%s", covey_last_error());
}

/* Returns NULL, or why there is no picture. */
static const char *save(covey_future *future, const char *source)
{
    const void *svg;
    size_t size;
    if (covey_future_result(future, 0, &svg, &size) != COVEY_OK)
        return covey_future_message(future);
    char *path;
    if (asprintf(&path, "%s.svg", source) < 0)
        return strerror(errno);
    FILE *file = fopen(path, "we");
    free(path);
    if (!file)
        return strerror(errno);
    size_t written = fwrite(svg, 1, size, file);
    return fclose(file) == 0 && written == size ? NULL : strerror(errno);
}

/* Saves pictures as they come, and writes a line to `failures` for each file that has none. */
static int collect(covey_set *set, int count, FILE *failures)
{
    int failed = 0;
    covey_future *future;
    void *path;
    for (int done = 1; covey_set_next(set, COVEY_FOREVER, &future, &path) == COVEY_OK; done++) {
        const char *why = save(future, path);
        if (why) {
            fprintf(failures, "  %s: %s\n", (char *)path, why);
            failed++;
        }
        covey_future_free(future);
        fprintf(stderr, "\r%d of %d%s", done, count, done == count ? "\n" : "");
    }
    return failed;
}

int main(int argc, char **argv)
{
    covey_main();
    double seconds = argc > 2 ? strtod(argv[1], NULL) : 0;
    if (!(seconds > 0 && seconds < 1e9))
        errx(2, "usage: render_graphs SECONDS FILE.gv...");

    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.init = open_graphviz;
    options.fini = close_graphviz;
    options.time_limit_ns = COVEY_SECONDS(seconds);
    options.max_tasks_per_worker = 1000; /* what the library leaks goes with the worker */
    covey_pool *pool;
    covey_set *set;
    check(covey_pool_new(&pool, &options));
    check(covey_set_new(&set));
    for (int i = 2; i < argc; i++) {
        covey_future *future;
        check(covey_submit(pool, render, argv[i], strlen(argv[i]) + 1, &future));
        check(covey_set_add(set, future, argv[i]));
        covey_future_free(future);
    }

    char *list;
    size_t list_size;
    FILE *failures = open_memstream(&list, &list_size);
    if (!failures)
        err(2, "cannot list the failures");
    int failed = collect(set, argc - 2, failures);
    fclose(failures);
    printf("%d drawn, %d failed\n%s", argc - 2 - failed, failed, list);
    free(list);
    covey_set_free(set);
    covey_pool_free(pool);
    return failed > 0;
}
