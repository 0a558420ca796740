#include "test.h"

static int store_old(const pmfs_pool *pool, void *context) {
    (void)context;
    FAILS(EINVAL, pmfs_pool_close((pmfs_pool *)pool));
    return pmfs_write_file(pool, "/config", "old", 3);
}

static int replace(const pmfs_pool *pool, const pmfs_progress *progress, void *context) {
    (void)context;
    return pmfs_write_file(pool, "/new", "new", 3) || pmfs_rename(pool, "/new", "/config") ||
           pmfs_acknowledge(progress);
}

static int remove_and_write(const pmfs_pool *pool, const pmfs_progress *progress, void *context) {
    return pmfs_unlink(pool, "/config") || replace(pool, progress, context);
}

static int is_old_or_new(const pmfs_pool *pool, size_t acknowledged, void *checks) {
    ++*(ssize_t *)checks;
    if (pmfs_stat(pool, "/config", &(struct stat){0}))
        return -1;
    return !(holds(pool, "/config", "new") || (acknowledged == 0 && holds(pool, "/config", "old")));
}

TEST_ON(OPENED, the_simulator_passes_a_sound_workload) {
    ssize_t checks = 0;
    pmfs_simulation simulation = {store_old, replace, is_old_or_new, .pool_size = 4 << 20};
    ssize_t images = pmfs_simulate(&simulation, &checks);
    CHECK(images > 10 && images == checks);
}

TEST_ON(OPENED, the_simulator_finds_an_ordering_bug_and_explains_it) {
    pmfs_simulation simulation = {store_old, remove_and_write, is_old_or_new, .seed = 7};
    FAILS(ENOTRECOVERABLE, pmfs_simulate(&simulation, &(ssize_t){0}));
    SAYS("seed 7");
    SAYS("/config: No such file");
    simulation.setup = NULL;
    FAILS(ECANCELED, pmfs_simulate(&simulation, &(ssize_t){0}));
    SAYS("in the workload");
}

static int keep_a_file(const pmfs_pool *pool, const pmfs_progress *progress, void *file) {
    *(pmfs_file **)file = create(pool, "/kept");
    return pmfs_acknowledge(progress);
}

static int kept_if_promised(const pmfs_pool *pool, size_t acknowledged, void *file) {
    OUT_OF_REACH(pmfs_pwrite(*(pmfs_file **)file, "x", 1, 0));
    return acknowledged && !exists(pool, "/kept");
}

TEST_ON(OPENED, a_file_that_outlives_a_simulated_pool_gives_errors) {
    pmfs_file *file;
    pmfs_simulation simulation = {NULL, keep_a_file, kept_if_promised, .samples = 1};
    CHECK(pmfs_simulate(&simulation, &file) > 0);
    FAILS(EBADF, pmfs_pread(file, &(char){0}, 1, 0));
    OK(pmfs_close(file));
}
