/*
 * Making the pool: starting MPI and the workers in a safe order, and agreeing that all ranks fit.
 *
 * A fork makes the parent's pages copy-on-write, under a network card that has pinned them, and
 * runs MPI's fork handlers. So a fork server is forked only before MPI_Init. After it, the server
 * comes from posix_spawn(), which does neither. Workers only ever come from that server.
 *
 * A rank that cannot take part still joins the handshake, or the others would wait for ever.
 */
#include <covey/mpi.h>

#include "backend/mpi/rank.h"

#include "backend/mpi/coordinator.h"
#include "backend/process/launch/server.h"
#include "backend/process/process.h"
#include "base/error.h"
#include "embed/mpi.h"

#include <stdio.h>
#include <stdlib.h>

/* What each rank sends in the handshake. Its layout is the same in every version. */
struct rank_info {
    char version[32];
    struct covey__build_id program;
    int32_t status;
    int32_t workers;
    char host[64];
    char why[376];
};

struct start_plan {
    covey_pool_options options; /* for the rank's own pool */
    covey_mpi_options mpi;
    covey_pool *local;
    bool initialized; /* by the caller */
};

static int read_plan(struct start_plan *plan, const covey_pool_options *options,
                     const covey_mpi_options *mpi)
{
    int status =
        covey__read_options(&plan->options, sizeof plan->options, options, "covey_pool_options");
    if (status == COVEY_OK)
        status = covey__read_options(&plan->mpi, sizeof plan->mpi, mpi, "covey_mpi_options");
    if (status != COVEY_OK)
        return status;
    if (plan->mpi.reserved != 0)
        return covey__error(COVEY_ENOTSUP, "a covey_mpi_options sets its reserved field");
    if (plan->mpi.submit_only != 0 && plan->mpi.submit_only != 1)
        return covey__error(COVEY_EINVAL, "%d is not a value for the option submit_only",
                            plan->mpi.submit_only);
    if (plan->options.kind == COVEY_THREADS)
        return covey__error(COVEY_ENOTSUP, "the option kind must be COVEY_PROCESSES on MPI");
    plan->options.size = sizeof plan->options;
    plan->options.max_pending = 0;
    plan->options.max_pending_bytes = 0;
    return COVEY_OK;
}

/* With submit_only, only MPI can say whether this rank is to have workers. */
static bool starts_before_mpi(const struct start_plan *plan)
{
    return !plan->initialized && !plan->mpi.submit_only;
}

static int start_after_mpi(struct start_plan *plan, int number)
{
    const char *remedy = plan->options.start == COVEY_START_FORK
                             ? "the option start cannot be COVEY_START_FORK"
                         : !covey__server_can_exec() ? "main() must start with covey_main()"
                                                     : NULL;
    if (remedy)
        return covey__error(COVEY_ENOTSUP, "a fork is not safe after MPI_Init, so %s%s", remedy,
                            plan->initialized ? "" : " with the option submit_only");
    if (number == 0 && plan->mpi.submit_only)
        return COVEY_OK;
    return covey_pool_new(&plan->local, &plan->options);
}

/* On rank 0 a thread of the pool's calls MPI. */
static int check_thread_level(void)
{
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_SERIALIZED)
        return covey__error(COVEY_ENOTSUP, "the pool needs MPI_THREAD_SERIALIZED or more from "
                                           "MPI_Init_thread(), and MPI gives less");
    return COVEY_OK;
}

/* These are wrong on every rank or leave no way to reach the others, so they fail at once. */
static int check_mpi(MPI_Comm comm, bool *initialized)
{
    int flag = 0;
    MPI_Finalized(&flag);
    if (flag)
        return covey__error(COVEY_ECLOSED, "MPI has been finalised; a program that makes more than "
                                           "one pool must initialise MPI itself");
    MPI_Initialized(&flag);
    *initialized = flag;
    if (comm == MPI_COMM_NULL)
        return covey__error(COVEY_EINVAL, "the communicator is MPI_COMM_NULL");
    if (*initialized && MPI_Comm_test_inter(comm, &flag) == MPI_SUCCESS && flag)
        return covey__error(COVEY_EINVAL, "the communicator is an intercommunicator");
    return COVEY_OK;
}

/* The caller's error handler is in force until there is a duplicate, and may return. */
static int duplicate(MPI_Comm comm, MPI_Comm *copy)
{
    MPI_Request request;
    int error = MPI_Comm_idup(comm, copy, &request);
    if (error == MPI_SUCCESS)
        error = covey__polling_await(&request);
    if (error != MPI_SUCCESS) {
        char cause[MPI_MAX_ERROR_STRING];
        MPI_Error_string(error, cause, &(int){0});
        return covey__error(COVEY_ESYSTEM, "cannot duplicate the communicator: %s", cause);
    }
    MPI_Comm_set_errhandler(*copy, MPI_ERRORS_ARE_FATAL);
    return COVEY_OK;
}

static struct rank_info describe_rank(const struct covey__rank *rank, int status)
{
    struct rank_info info = {.status = status, .workers = (int32_t)rank->agent.workers};
    if (!rank->is_hosted) /* a host's tasks name no code of the program's */
        info.program = covey__program_build_id();
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    MPI_Get_processor_name(host, &(int){0});
    snprintf(info.version, sizeof info.version, "%s", covey_version());
    snprintf(info.host, sizeof info.host, "%.*s", (int)sizeof info.host - 1, host);
    if (status != COVEY_OK)
        snprintf(info.why, sizeof info.why, "%s", covey_last_error());
    return info;
}

static int check_rank(const struct rank_info *all, int number)
{
    const struct rank_info *its = &all[number];
    if (strcmp(its->version, all->version) != 0)
        return covey__error(COVEY_EINVAL, "rank %d on %s has covey %s, and rank 0 has %s", number,
                            its->host, its->version, all->version);
    if (memcmp(&its->program, &all->program, sizeof all->program) != 0)
        return covey__error(COVEY_EINVAL,
                            "rank %d on %s runs another build of the program than rank 0", number,
                            its->host);
    if (its->status != COVEY_OK)
        return covey__error(its->status, "rank %d on %s: %s", number, its->host, its->why);
    return COVEY_OK;
}

/* Every rank comes to the same status and message. */
static int handshake(struct covey__rank *rank, int status)
{
    struct rank_info mine = describe_rank(rank, status);
    struct rank_info *all = covey__transport_calloc(rank->comm, (size_t)rank->count, sizeof *all);
    MPI_Request request;
    MPI_Iallgather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, rank->comm, &request);
    covey__polling_await(&request);
    status = COVEY_OK;
    for (int i = 0; i < rank->count && status == COVEY_OK; i++) {
        status = check_rank(all, i);
        struct covey__rank_member *member = &rank->members[i];
        member->workers = all[i].workers;
        if (rank->is_hosted)
            snprintf(member->name, sizeof member->name, "rank %d on %s", i, all[i].host);
        else
            snprintf(member->name, sizeof member->name, "rank %d", i);
    }
    free(all);
    if (status == COVEY_OK && rank->count == 1 && rank->members[0].workers == 0)
        return covey__error(COVEY_EINVAL, "the option submit_only needs more than one rank");
    return status;
}

static struct covey__rank *new_rank(MPI_Comm comm)
{
    struct covey__rank *rank = covey__transport_calloc(comm, 1, sizeof *rank);
    rank->comm = comm;
    MPI_Comm_rank(comm, &rank->number);
    MPI_Comm_size(comm, &rank->count);
    rank->members = covey__transport_calloc(comm, (size_t)rank->count, sizeof *rank->members);
    if (rank->number == 0)
        covey__transport_open(&rank->orders, comm, COVEY__ORDERS, rank->count);
    return rank;
}

/* Workers are numbered through the ranks in order. */
static void number_workers(const struct covey__rank *rank, covey_pool *local)
{
    int64_t first = 0;
    for (int i = 0; i < rank->number; i++)
        first += rank->members[i].workers;
    covey__processes_number_from(covey__pool_backend(local), (int)first);
}

static int take_part(covey_pool **pool, struct covey__rank *rank, const covey_pool_options *options)
{
    if (rank->number != 0)
        return covey__rank_serve(rank);
    int status = covey__pool_new(pool, options, covey__coordinator_new, rank);
    if (status != COVEY_OK)
        covey__rank_quit_all(rank, status);
    return status;
}

int covey_mpi_pool_new(covey_pool **pool, MPI_Comm comm, const covey_pool_options *options,
                       const covey_mpi_options *mpi_options)
{
    if (pool)
        *pool = NULL;
    struct start_plan plan = {0};
    int status = check_mpi(comm, &plan.initialized);
    if (status != COVEY_OK)
        return status;
    status = pool ? read_plan(&plan, options, mpi_options)
                  : covey__error(COVEY_EINVAL, "there is nowhere to put the pool");
    if (status == COVEY_OK && starts_before_mpi(&plan))
        status = covey_pool_new(&plan.local, &plan.options);
    if (!plan.initialized)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0});

    /* This can return a failure only in a caller's MPI, where there are no workers yet. */
    MPI_Comm copy;
    if (duplicate(comm, &copy) != COVEY_OK)
        return COVEY_ESYSTEM;
    struct covey__rank *rank = new_rank(copy);
    rank->finalizes = !plan.initialized;
    if (status == COVEY_OK)
        status = check_thread_level();
    if (status == COVEY_OK && !starts_before_mpi(&plan))
        status = start_after_mpi(&plan, rank->number);
    covey__rank_agent_open(&rank->agent, copy, plan.local);
    status = handshake(rank, status);
    if (status == COVEY_OK && plan.local)
        number_workers(rank, plan.local);
    if (status == COVEY_OK)
        status = take_part(pool, rank, options);
    if (!pool || !*pool)
        covey__rank_leave(rank);
    return status;
}

int covey__rank_join(struct covey__rank **rank, MPI_Comm comm, covey_pool *local)
{
    MPI_Comm copy;
    if (duplicate(comm, &copy) != COVEY_OK)
        return COVEY_ESYSTEM;
    *rank = new_rank(copy);
    (*rank)->is_hosted = true;
    covey__rank_agent_open(&(*rank)->agent, copy, local);
    int status = handshake(*rank, COVEY_OK);
    if (status != COVEY_OK)
        covey__rank_leave(*rank);
    return status;
}
