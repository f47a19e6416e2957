/* Writing and reading packed arguments: see packed.h. */
#include "backend/packed.h"

#include "snapshot/view.h"

#include <stdlib.h>
#include <string.h>

#define KIND_BITS 2

static size_t table_size(size_t input_count)
{
    return (input_count + 2) * sizeof(uint64_t);
}

static uint64_t *table_of(const struct covey__packer *packer)
{
    return (void *)(packer->block + packer->size - table_size(packer->input_count));
}

void covey__packer_add(struct covey__packer *packer, enum covey__item_kind kind,
                       struct covey__item item)
{
    size_t start = covey__round_up(packer->end, COVEY__ITEM_ALIGNMENT);
    if (packer->block) {
        memset(packer->block + packer->end, 0, start - packer->end);
        memcpy(packer->block + start, item.data, item.size);
        table_of(packer)[packer->items] = (uint64_t)(start + item.size) << KIND_BITS | kind;
    }
    packer->items++;
    packer->end = start + item.size;
}

size_t covey__packer_finish(struct covey__packer *packer)
{
    size_t table = covey__round_up(packer->end, sizeof(uint64_t));
    if (packer->block) {
        memset(packer->block + packer->end, 0, table - packer->end);
        table_of(packer)[packer->items] = packer->input_count;
    }
    return table + table_size(packer->input_count);
}

void covey__task_unpack(covey_task *task)
{
    const uint64_t *count = (const void *)((const char *)task->arg + task->size - sizeof *count);
    task->input_count = (size_t)*count;
    task->input_table = count - task->input_count - 1;
    task->size = (size_t)(task->input_table[0] >> KIND_BITS);
}

enum covey__item_kind covey__task_packed_input(const covey_task *task, size_t index,
                                               struct covey__item *item)
{
    const uint64_t *word = &task->input_table[index + 1];
    size_t start = covey__round_up((size_t)(word[-1] >> KIND_BITS), COVEY__ITEM_ALIGNMENT);
    *item =
        (struct covey__item){(const char *)task->arg + start, (size_t)(*word >> KIND_BITS) - start};
    return (enum covey__item_kind)(*word & ((1U << KIND_BITS) - 1));
}

int covey__task_open_inputs(covey_task *task)
{
    covey__task_unpack(task);
    int status = COVEY_OK;
    for (size_t i = 0; i < task->input_count && status == COVEY_OK; i++) {
        struct covey__item item;
        if (covey__task_packed_input(task, i, &item) != COVEY__ITEM_SNAPSHOT)
            continue;
        if (!task->input_views)
            task->input_views = calloc(task->input_count, sizeof(struct covey__snapshot_view *));
        status = task->input_views
                     ? covey__view_open(&task->input_views[i], item.data, COVEY__VIEW_READ)
                     : covey__system_error(ENOMEM, "map a task's inputs");
    }
    return status;
}

void covey__task_close_inputs(covey_task *task)
{
    for (size_t i = 0; task->input_views && i < task->input_count; i++) {
        if (task->input_views[i])
            covey__view_recycle(task->input_views[i]);
    }
    free(task->input_views);
    task->input_views = NULL;
    task->input_count = 0;
}

const void *covey_task_input(const covey_task *task, size_t index, size_t *size)
{
    struct covey__item item = {0};
    enum covey__item_kind kind = task && index < task->input_count
                                     ? covey__task_packed_input(task, index, &item)
                                     : COVEY__ITEM_BYTES;
    if (kind == COVEY__ITEM_POINTER) {
        item = *(const struct covey__item *)item.data;
    } else if (kind == COVEY__ITEM_SNAPSHOT) {
        const struct covey__snapshot_view *view = task->input_views[index];
        item = (struct covey__item){view->data, (size_t)view->locator.size};
    }
    if (size)
        *size = item.size;
    return item.data;
}
