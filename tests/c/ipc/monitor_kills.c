/* Processes whose monitor is killed. */
#include "victim.h"

#include "linux/proc.h"

static int stay_with_a_child(void *gate)
{
    return join(fork_to(arrive_and_stay, gate));
}

TEST(monitor_killed_from_outside_leaves_nothing)
{
    struct gate gate = gate_new();
    covey_future *future = start_process(stay_with_a_child, &gate);
    gate_await(gate, 1);
    struct covey__proc_stat stat;
    require(covey__proc_stat(process_report(future).pid, &stat) && stat.parent > 1);
    kill(stat.parent, SIGKILL);
    assert_ends(future, COVEY_ECRASHED, "died");
    eventually(process_ended(gate_pid(gate)));
}

TEST(monitor_killed_at_either_end_is_reported)
{
    struct gate gate = gate_new();
    arm(AT("monitor.started", 1));
    assert_refused(covey_process_start(stay_with_a_child, &gate, NULL, NULL), COVEY_ESYSTEM,
                   "killed as it started");
    arm(AT("monitor.ending", 1));
    assert_ends(start_process(exit_with, NULL), COVEY_ECRASHED, "died");
    arm(AT(NULL, 0));
}

TEST(monitor_that_is_suspended_holds_up_no_signal_and_no_stop)
{
    struct gate gate = gate_new();
    covey_future *future = start_process(arrive_and_stay, &gate);
    gate_await(gate, 1);
    struct covey__proc_stat stat;
    require(covey__proc_stat(gate_pid(gate), &stat) && stat.parent > 1);
    kill(stat.parent, SIGSTOP);
    eventually(process_state(stat.parent) == 'T');
    int status;
    while ((status = covey_process_signal(future, SIGURG)) == COVEY_OK)
        continue;
    assert_refused(status, COVEY_ESYSTEM, "pass a signal on");
    assert_ok(covey_future_stop(future));
    kill(stat.parent, SIGCONT);
    assert_ends(future, COVEY_ESTOPPED, "was stopped");
}
