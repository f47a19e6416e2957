/* A worker's signal handlers, which write its stack where its owner can read it. */
#include "debug/stack_dump.h"

#include "base/clock.h"
#include "linux/descriptor.h"
#include "linux/thread.h"

#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

/*
 * The handlers' own stack, since the task's may have overflowed. A sanitizer's may run on it too.
 */
#define SIGNAL_STACK_SIZE ((size_t)256 << 10)
/* A crash's dump that takes longer is stuck, as on a lock of the dynamic loader. */
#define CRASH_DUMP_SECONDS 1

static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
#define FAULTS (sizeof faults / sizeof *faults)

/* Constant once the handlers are installed. */
static struct covey__stack_dump_options settings;
static pid_t installer;
static struct sigaction replaced[FAULTS];

static atomic_int writer; /* the thread that is writing a dump, or 0 */
static atomic_int fatal_signal;
static atomic_bool declining;

static void copy_source(struct covey__stack_text *text)
{
    off_t length = lseek(settings.source_fd, 0, SEEK_CUR);
    size_t wanted = length < 0 ? 0 : (size_t)covey__sooner(length, sizeof text->bytes);
    ssize_t size = pread(settings.source_fd, text->bytes, wanted, 0);
    atomic_store(&text->size, size > 0 ? (uint32_t)size : 0);
}

static bool echo(const struct covey__stack_text *text)
{
    return write(STDERR_FILENO, text->bytes, atomic_load(&text->size)) >= 0;
}

static void rewind_source(void)
{
    if (settings.source_fd >= 0)
        lseek(settings.source_fd, 0, SEEK_SET);
}

static void write_dump(void *context, bool is_crash)
{
    struct covey__stack_text *text = &settings.dump->text;
    atomic_store(&text->size, 0);
    atomic_store(&settings.dump->is_crash, is_crash);
    if (settings.source_fd >= 0)
        copy_source(text);
    else
        covey__backtrace_write(text, context, settings.outermost);
}

static bool become_writer(void)
{
    int nobody = 0;
    return atomic_compare_exchange_strong(&writer, &nobody, covey__thread_id());
}

/* A task's forked child inherits the handlers, but not the memory that they write. */
static void on_request(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)info;
    int error = errno;
    if (getpid() == installer && atomic_load(&fatal_signal) == 0 && become_writer()) {
        if (atomic_load(&declining))
            atomic_store(&settings.dump->text.size, 0);
        else
            write_dump(context, false);
        atomic_store(&writer, 0);
        atomic_fetch_add(&settings.dump->answers, 1);
        covey__futex_wake(&settings.dump->answers, INT_MAX, COVEY__SHARED);
        covey__flag_raise(settings.flag_fd);
    }
    rewind_source();
    errno = error;
}

static void change_mask(int how, int number)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    pthread_sigmask(how, &signals, NULL);
}

static void die_at_once(int ignored)
{
    (void)ignored;
    int number = atomic_load(&fatal_signal);
    signal(number, SIG_DFL);
    change_mask(SIG_UNBLOCK, number);
    raise(number);
}

static void set_alarm(time_t seconds)
{
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
}

/* Of threads that crash together, the first is the one to show and to die of. */
static void dump_crash(int number, void *context)
{
    int none = 0;
    if (!atomic_compare_exchange_strong(&fatal_signal, &none, number)) {
        covey__sleep(COVEY_SECONDS(CRASH_DUMP_SECONDS));
        return;
    }
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = die_at_once}, NULL);
    change_mask(SIG_UNBLOCK, SIGALRM);
    set_alarm(CRASH_DUMP_SECONDS);
    while (!become_writer())
        covey__sleep(COVEY_MS(1));
    write_dump(context, true);
    if (settings.echoes)
        echo(&settings.dump->text);
    atomic_store(&writer, 0);
    set_alarm(0);
}

/* The signal comes again as the handler returns, so a core dump shows the fault's own frame. */
static void pass_on(int number, const siginfo_t *info)
{
    for (size_t i = 0; i < FAULTS; i++) {
        if (faults[i] == number)
            sigaction(number, &replaced[i], NULL);
    }
    bool repeats = info->si_code > 0 && number != SIGTRAP && number != SIGSYS;
    if (!repeats) {
        change_mask(SIG_BLOCK, number);
        raise(number);
    }
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    if (getpid() != installer) {
        rewind_source();
    } else if (atomic_load(&writer) != covey__thread_id()) {
        dump_crash(number, context);
    } else {
        covey__backtrace_recover();
        if (atomic_load(&fatal_signal) != 0)
            die_at_once(0);
    }
    pass_on(number, info);
}

static bool faults_are_unhandled(void)
{
    for (size_t i = 0; i < FAULTS; i++) {
        struct sigaction action;
        if (sigaction(faults[i], NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_sigaction != on_fault)
            return false;
    }
    return true;
}

/* Without one, all is dumped but an overflow. */
static void use_signal_stack(void)
{
    void *memory =
        mmap(NULL, SIGNAL_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
        sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIGNAL_STACK_SIZE}, NULL);
}

bool covey__stack_dump_install(struct covey__stack_dump_options options)
{
    settings = options;
    installer = getpid();
    atomic_store(&declining, false);
    use_signal_stack();
    struct sigaction action = {.sa_sigaction = on_request,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigaction(COVEY__STACK_SIGNAL, &action, NULL);
    change_mask(SIG_UNBLOCK, COVEY__STACK_SIGNAL);
    if (options.source_fd >= 0 && !faults_are_unhandled())
        return false;
    action.sa_sigaction = on_fault;
    action.sa_flags |= SA_NODEFER;
    for (size_t i = 0; i < FAULTS; i++) {
        struct sigaction before;
        if (sigaction(faults[i], &action, &before) == 0 && before.sa_sigaction != on_fault)
            replaced[i] = before;
    }
    return true;
}

void covey__stack_dump_decline(void)
{
    atomic_store(&declining, true);
}
