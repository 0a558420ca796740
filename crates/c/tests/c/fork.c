#include "test.h"
#include <sys/file.h>
#include <sys/wait.h>

// A child can inherit the sanitizer's malloc locked by one of the pool's threads, and hang in it.
#ifndef __SANITIZE_ADDRESS__

static void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static int create_b(pmfs_tx *tx, void *context) {
    (void)context;
    return pmfs_tx_create(tx, "/b");
}

TEST_ON(OPENED, a_forked_child_gets_errors_from_an_opened_pool) {
    pmfs_map *readable, *writable, *refused;
    pmfs_pool *other = another_pool();
    pmfs_file *file = create(other, "/a");
    pmfs_dir *dir = pmfs_opendir(other, "/");
    OK(pmfs_ftruncate(file, 2 * PAGE));
    CHECK(pmfs_mmap(file, PAGE, PAGE, PROT_READ, &readable));
    char *bytes = pmfs_mmap(file, 0, PAGE, PROT_READ | PROT_WRITE, &writable);

    pid_t child = fork();
    if (child == 0) {
        char page[PAGE] = {0};
        OUT_OF_REACH(pmfs_pwrite(file, page, PAGE, PAGE));
        FAILS(EBADF, pmfs_pread(file, page, PAGE, PAGE));
        FAILS(EBADF, pmfs_fsync(file));
        FAILS(EBADF, pmfs_flock(file, LOCK_EX));
        OUT_OF_REACH(pmfs_mkdir(other, "/d", 0777));
        FAILS(EBADF, pmfs_readdir(dir, &(pmfs_dirent){0}));
        FAILS(EBADF, pmfs_pool_space(other, &(pmfs_space){0}));
        FAILS(EBADF, pmfs_pool_info(other, &(pmfs_info){0}));
        OUT_OF_REACH(pmfs_pool_scrub(other, &(pmfs_scrub_report){0}));
        FAILS(EBADF, pmfs_snapshot_list(other, &(pmfs_snapshot){0}, 1));
        OUT_OF_REACH(pmfs_transaction(other, create_b, NULL));
        FAILS(EBADF, pmfs_persist(writable, bytes, 1));
        FAILS(EBADF, pmfs_memcpy_persist(writable, bytes, "x", 1));
        GIVES_NULL(EBADF, pmfs_mmap(file, PAGE, 1, PROT_READ, &refused));
        OK(pmfs_munmap(readable) || pmfs_munmap(writable));
        OK(pmfs_closedir(dir) || pmfs_close(file) || pmfs_pool_close(other));
        _exit(0);
    }
    await_success(child);
    OK(pmfs_memcpy_persist(writable, bytes, "x", 1));
    OK(pmfs_munmap(readable) || pmfs_munmap(writable));
    OK(pmfs_closedir(dir) || pmfs_close(file) || pmfs_pool_close(other));
}

TEST_ON(CONNECTED, a_forked_child_keeps_a_connection) {
    pmfs_file *file = create(pool, "/a");
    pid_t child = fork();
    if (child == 0) {
        CHECK(pmfs_pwrite(file, "child", 5, 0) == 5);
        OK(pmfs_transaction(pool, create_b, NULL));
        _exit(pmfs_close(file));
    }
    await_success(child);
    CHECK(pmfs_pwrite(file, "!", 1, 5) == 1 && holds(pool, "/a", "child!") && exists(pool, "/b"));
    OK(pmfs_close(file));
}

static int fork_midway(pmfs_tx *tx, void *context) {
    static const char pages[2 * PAGE];
    pid_t *child = context;
    OK(pmfs_tx_write_file(tx, "/a", pages, sizeof pages));
    if ((*child = fork()) == 0)
        FAILS(EBADF, pmfs_tx_create(tx, "/b"));
    else
        await_success(*child);
    return 0;
}

TEST(only_the_parent_ends_a_transaction_that_forks) {
    pid_t child;
    int status = pmfs_transaction(pool, fork_midway, &child);
    if (child == 0) {
        CHECK(status == -1 && errno == EBADF);
        _exit(0);
    }
    CHECK(status == 0 && exists(pool, "/a") && !exists(pool, "/b"));
}

#endif
