// oneTBB, with its default partitioner, task groups and a flow graph.
#include "loops.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_reduce.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <deque>
#include <functional>

static inline int both(covey_task *task, covey_call_fn *a, void *a_arg, covey_call_fn *b,
                       void *b_arg)
{
    tbb::task_group group;
    group.run([=] { b(task, b_arg); });
    a(task, a_arg);
    group.wait();
    return 0;
}

#include "recursions.h"

namespace
{

using range = tbb::blocked_range<size_t>;

tbb::task_arena *arena;

void open_arena(int workers)
{
    new tbb::global_control(tbb::global_control::max_allowed_parallelism, size_t(workers));
    arena = new tbb::task_arena(workers);
}

void loop(loop_body *body, size_t count, bool)
{
    arena->execute([=] {
        tbb::parallel_for(range(0, count), [=](range part) { body(part.begin(), part.end()); });
    });
}

double reduce(loop_body *body, size_t count)
{
    auto add_part = [=](range part, double sum) { return sum + body(part.begin(), part.end()); };
    return arena->execute(
        [=] { return tbb::parallel_reduce(range(0, count), 0.0, add_part, std::plus<>()); });
}

void recurse(recursion which, void *root)
{
    arena->execute([=] { recursions[which](nullptr, root); });
}

void run_graph()
{
    namespace flow = tbb::flow;
    flow::graph graph;
    std::deque<flow::continue_node<flow::continue_msg>> nodes;
    for (int row = 1; row <= GRID; row++) {
        for (int column = 1; column <= GRID; column++) {
            nodes.emplace_back(graph, [=](flow::continue_msg) { update_cell(row, column); });
            if (column > 1)
                flow::make_edge(nodes.end()[-2], nodes.back());
            if (row > 1)
                flow::make_edge(nodes.end()[-1 - GRID], nodes.back());
        }
    }
    nodes.front().try_put(flow::continue_msg());
    graph.wait_for_all();
}

void wavefront()
{
    arena->execute(run_graph);
}

} // namespace

const contender with_onetbb = {"oneTBB", open_arena, loop, reduce, recurse, wavefront};
