// Another thread keeps changing the buffer that is being written.

#include "test.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

enum { ROUNDS = 24, SLOT = 8 * PAGE };

static const struct shape {
    size_t offset, size;
} shapes[] = {
    {0, PAGE}, {0, 6 * PAGE}, {100, 3 * PAGE}, {8, 24}, {64, 256}, {1000, 1024}, {4000, 3000},
};
enum { SHAPES = sizeof shapes / sizeof *shapes };

static _Alignas(PAGE) volatile uint64_t words[6 * PAGE / 8];
static void *const buffer = (void *)words;
static atomic_bool is_done;

__attribute__((no_sanitize_address)) static void scribble(int signal) {
    (void)signal;
    for (size_t i = 0; i < sizeof words / 8; i += 4)
        words[i] += 0x0101010101010101;
}

static void *keep_scribbling(void *unused) {
    while (!is_done)
        scribble(0);
    return unused;
}

// On a busy machine the two threads may never run at once, so the writer is also interrupted.
static void interrupt_every(long microseconds) {
    struct timeval period = {0, microseconds};
    signal(SIGALRM, scribble);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
}

struct write {
    pmfs_file *file;
    size_t size;
    off_t offset;
};

static int write_as_a_step(pmfs_tx *tx, void *context) {
    const struct write *write = context;
    return pmfs_tx_pwrite(tx, write->file, buffer, write->size, write->offset) < 0 ||
           pmfs_tx_write_file(tx, "/replaced in a transaction", buffer, write->size);
}

// No write covers another's, so every one of them is still there to be verified.
static void write_in_every_way(const pmfs_pool *pool, pmfs_file *file, pmfs_file *log) {
    for (size_t i = 0; i < SHAPES; i++) {
        ssize_t size = shapes[i].size;
        off_t offset = 3 * i * SLOT + shapes[i].offset;
        struct iovec halves[] = {{buffer, size / 2}, {buffer, size - size / 2}};
        CHECK(pmfs_pwrite(file, buffer, size, offset) == size);
        CHECK(pmfs_pwritev(file, halves, 2, offset + SLOT) == size);
        OK(pmfs_transaction(pool, write_as_a_step, &(struct write){file, size, offset + 2 * SLOT}));
        CHECK(pmfs_write(log, buffer, size) == size);
        OK(pmfs_write_file(pool, "/replaced", buffer, size));
        OK(pmfs_fsetxattr(file, "user.racy", buffer, size, 0));
    }
}

static void read_through(pmfs_file *file) {
    static char found[1 << 20];
    CHECK(pmfs_pread(file, found, sizeof found, 0) > 0);
}

static void race(const pmfs_pool *pool) {
    pthread_t scribbler;
    pmfs_file *file = pmfs_open(pool, "/file", O_RDWR | O_CREAT, 0644);
    pmfs_file *log = pmfs_open(pool, "/log", O_RDWR | O_CREAT | O_APPEND, 0644);
    is_done = false;
    OK(pthread_create(&scribbler, NULL, keep_scribbling, NULL));
    for (int round = 0; round < ROUNDS; round++) {
        OK(pmfs_ftruncate(log, 0));
        interrupt_every(50);
        write_in_every_way(pool, file, log);
        interrupt_every(0);
        OK(pmfs_pool_sync(pool));
        // First, since a read would quietly repair what it can.
        if (route == OPENED)
            check_scrub_is_clean(pool);
        read_through(file);
        read_through(log);
    }
    is_done = true;
    OK(pthread_join(scribbler, NULL));
    OK(pmfs_close(file) || pmfs_close(log));
}

static void race_with(unsigned protection) {
    const char *paths[] = {"other"};
    OK(pmfs_pool_format(paths, 1, &(pmfs_format_options){POOL_SIZE, .protection = protection}));
    for (uint64_t write_buffer = 0; write_buffer <= 8 << 20; write_buffer += 8 << 20) {
        pmfs_pool *pool = pmfs_pool_open_with("other", &(pmfs_options){.write_buffer = write_buffer});
        race(pool);
        OK(pmfs_pool_close(pool));
        OK(system("pmfs fsck -n other >racy-fsck.log"));
    }
}

TEST_ON(OPENED, racy_buffers_match_their_checksums) { race_with(PMFS_CHECKSUMS); }
TEST_ON(OPENED, racy_buffers_match_their_parity) { race_with(PMFS_PARITY); }
TEST_ON(OPENED, racy_buffers_match_their_mirror) { race_with(PMFS_MIRROR); }
TEST_ON(CONNECTED, racy_buffers_are_copied_to_a_server) { race(pool); }
