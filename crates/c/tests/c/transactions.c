#include "test.h"
#include <dirent.h>
#include <pthread.h>

static int take_every_step(pmfs_tx *tx, void *file) {
    char found[8];
    struct stat status;
    CHECK(pmfs_tx_pwrite(tx, file, "index", 5, 0) == 5);
    OK(pmfs_tx_ftruncate(tx, file, 3));
    CHECK(pmfs_tx_pread(tx, file, found, sizeof found, 1) == 2 && !memcmp(found, "nd", 2));
    CHECK(pmfs_tx_fstat(tx, file, &status) == 0 && status.st_size == 3);

    OK(pmfs_tx_mkdir(tx, "/d"));
    OK(pmfs_tx_write_file(tx, "/d/a", "abc", 3));
    FAILS(EEXIST, pmfs_tx_create(tx, "/d/a"));
    OK(pmfs_tx_append(tx, "/d/a", "def", 3));
    CHECK(pmfs_tx_write_at(tx, "/d/a", "B", 1, 1) == 1);
    OK(pmfs_tx_truncate(tx, "/d/a", 5));
    CHECK(pmfs_tx_read_at(tx, "/d/a", found, sizeof found, 3) == 2 && !memcmp(found, "de", 2));

    OK(pmfs_tx_symlink(tx, "d/a", "/link"));
    OK(pmfs_tx_chmod(tx, "/link", 0600));
    OK(pmfs_tx_chown(tx, "/link", 5, 6));
    OK(pmfs_tx_utimens(tx, "/link", (struct timespec[]){{1, 0}, {2, 0}}));
    OK(pmfs_tx_stat(tx, "/link", &status));
    CHECK(status.st_mode == (S_IFREG | 0600) && status.st_gid == 6 && status.st_mtime == 2);
    CHECK(pmfs_tx_lstat(tx, "/link", &status) == 0 && S_ISLNK(status.st_mode));
    CHECK(pmfs_tx_readlink(tx, "/link", found, sizeof found) == 3);

    pmfs_dirent entry;
    pmfs_dir *dir = pmfs_tx_opendir(tx, "/d");
    CHECK(pmfs_readdir(dir, &entry) == 1 && !strcmp(entry.d_name, "a") && entry.d_type == DT_REG);
    OK(pmfs_closedir(dir));

    OK(pmfs_tx_link(tx, "/d/a", "/b"));
    FAILS(EEXIST, pmfs_tx_rename2(tx, "/b", "/link", RENAME_NOREPLACE));
    OK(pmfs_tx_rename(tx, "/b", "/c"));
    OK(pmfs_tx_unlink(tx, "/link"));
    OK(pmfs_tx_mkdir_all(tx, "/d/e/f"));
    OK(pmfs_tx_rmdir(tx, "/d/e/f"));
    return pmfs_tx_rmdir_all(tx, "/d");
}

TEST(a_transaction_sees_its_steps_and_commits_them) {
    pmfs_file *file = create(pool, "/index");
    OK(pmfs_transaction(pool, take_every_step, file));
    CHECK(holds(pool, "/index", "ind") && holds(pool, "/c", "aBcde") && !exists(pool, "/d"));
    OK(pmfs_close(file));
}

static int write_and_unlink(pmfs_tx *tx, void *path) {
    return pmfs_tx_write_file(tx, "/new", "x", 1) || pmfs_tx_unlink(tx, path);
}

static int write_and_give_up(pmfs_tx *tx, void *reason) {
    OK(pmfs_tx_write_file(tx, "/new", "x", 1));
    errno = *(int *)reason;
    return -1;
}

TEST(a_failed_callback_leaves_nothing_but_its_error) {
    FAILS(ENOENT, pmfs_transaction(pool, write_and_unlink, "/missing"));
    SAYS("/missing");
    FAILS(EDOM, pmfs_transact(pool, write_and_give_up, &(int){EDOM}));
    FAILS(ECANCELED, pmfs_transaction(pool, write_and_give_up, &(int){0}));
    CHECK(!exists(pool, "/new"));
}

static void *trespass(void *tx) {
    FAILS(EBADF, pmfs_tx_create(tx, "/trespass"));
    SAYS("another thread's");
    return NULL;
}

static int leak_the_handle(pmfs_tx *tx, void *place) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, trespass, tx));
    OK(pthread_join(thread, NULL));
    *(pmfs_tx **)place = tx;
    return 0;
}

static int use_an_old_handle(pmfs_tx *tx, void *old) {
    trespass(old);
    return pmfs_tx_create(tx, "/a");
}

TEST(a_handle_works_only_in_its_callback_and_on_its_thread) {
    pmfs_tx *old;
    OK(pmfs_transaction(pool, leak_the_handle, &old));
    trespass(old);
    OK(pmfs_transaction(pool, use_an_old_handle, old));
    CHECK(exists(pool, "/a") && !exists(pool, "/trespass"));
}

static int nest(pmfs_tx *tx, void *pool) {
    FAILS(EDEADLK, pmfs_transaction(pool, write_and_unlink, "/new"));
    return pmfs_tx_create(tx, "/a");
}

TEST(a_nested_transaction_is_refused) {
    OK(pmfs_transaction(pool, nest, (void *)pool));
    CHECK(exists(pool, "/a"));
}

static int close_the_pool(pmfs_tx *tx, void *pool) {
    OK(pmfs_tx_create(tx, "/a"));
    return pmfs_pool_close(pool);
}

TEST(closing_a_pool_within_its_transaction_is_refused) {
    FAILS(EDEADLK, pmfs_transaction(pool, close_the_pool, (void *)pool));
    CHECK(!exists(pool, "/a"));
}

enum { THREADS = 3, INCREMENTS = 100 };

static int increment(pmfs_tx *tx, void *path) {
    int count;
    if (pmfs_tx_read_at(tx, path, &count, sizeof count, 0) < 0)
        return -1;
    count++;
    return pmfs_tx_write_file(tx, path, &count, sizeof count);
}

static void *keep_incrementing(void *pool) {
    for (int i = 0; i < INCREMENTS; i++)
        OK(pmfs_transact(pool, increment, "/count"));
    return NULL;
}

TEST(transactions_side_by_side_lose_no_update) {
    int count = 0;
    pthread_t threads[THREADS];
    pmfs_file *file = create(pool, "/count");
    OK(pmfs_ftruncate(file, sizeof count));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, keep_incrementing, (void *)pool));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    CHECK(pmfs_read(file, &count, sizeof count) == sizeof count && count == THREADS * INCREMENTS);
    OK(pmfs_close(file));
}
