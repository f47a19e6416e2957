/* What a core tells its pool's throttle: see throttle.h. */
#include "ext/pool/throttle.h"

#define CALLBACK_HAS_BEGUN UINT32_MAX /* as `throttled_kib` */

/* Only a pool on this machine has a throttle. */
static bool enter_throttled(struct core *core)
{
    return core->processes && core->host.wait == covey__host_wait && core_enter(core);
}

void throttle_expect(struct core *core, int change)
{
    if (enter_throttled(core)) {
        covey__throttle_expect(core->backend, change);
        core_leave(core);
    }
}

void throttle_expect_task(struct task *task)
{
    if (task->job && !task->expects_callback) {
        task->expects_callback = true;
        throttle_expect(task_core(task), 1);
    }
}

void throttle_add(struct core *core, _Atomic uint32_t *throttled_kib, size_t size)
{
    size_t kib = size >> 10;
    if (kib == 0 || !enter_throttled(core))
        return;
    uint32_t none = 0;
    uint32_t counted = kib < CALLBACK_HAS_BEGUN ? (uint32_t)kib : CALLBACK_HAS_BEGUN - 1;
    if (atomic_compare_exchange_strong(throttled_kib, &none, counted))
        covey__throttle_add(core->backend, (size_t)counted << 10);
    core_leave(core);
}

void throttle_add_task(struct task *task)
{
    struct core *core = task_core(task);
    size_t size;
    Py_BEGIN_CRITICAL_SECTION(core);
    size = task->job && job_has_ended(task->job) ? job_end(task->job).size : 0;
    Py_END_CRITICAL_SECTION();
    throttle_add(core, &task->throttled_kib, size);
}

void throttle_take(struct core *core, _Atomic uint32_t *throttled_kib)
{
    if (!enter_throttled(core))
        return;
    uint32_t kib = atomic_exchange(throttled_kib, CALLBACK_HAS_BEGUN);
    covey__throttle_take(core->backend, kib == CALLBACK_HAS_BEGUN ? 0 : (size_t)kib << 10);
    core_leave(core);
}

void throttle_caught_up(struct core *core)
{
    if (enter_throttled(core)) {
        covey__throttle_caught_up(core->backend);
        core_leave(core);
    }
}

void throttle_note_wait(struct core *core)
{
    if (enter_throttled(core)) {
        covey__throttle_note_indirect_wait(core->backend);
        core_leave(core);
    }
}
