// The stencil as a flow graph of oneTBB.
#include "stencil.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/task_arena.h>

#include <deque>

namespace flow = oneapi::tbb::flow;

static void run(const stencil *stencil)
{
    flow::graph graph;
    std::deque<flow::continue_node<flow::continue_msg>> nodes;
    auto at = [&](int row, int column) -> auto &
    {
        return nodes[static_cast<size_t>(row - 1) * static_cast<size_t>(stencil->width) +
                     static_cast<size_t>(column)];
    };
    for (int row = 1; row <= stencil->steps; row++) {
        for (int column = 0; column < stencil->width; column++) {
            nodes.emplace_back(graph, [=](flow::continue_msg) { update(stencil, row, column); });
            for (int i = first_input(column); row > 1 && i <= last_input(stencil, column); i++)
                flow::make_edge(at(row - 1, i), nodes.back());
        }
    }
    for (int column = 0; column < stencil->width; column++)
        at(1, column).try_put(flow::continue_msg());
    graph.wait_for_all();
}

void run_on_onetbb(const stencil *stencil)
{
    static oneapi::tbb::task_arena arena(stencil->width);
    arena.execute([=] { run(stencil); });
}
