// Runs every test on a pool in the current directory, and on a connection to a mount.
//
//   tests MOUNT_POINT [NAME]

#include "test.h"

enum route route;
static const char *mount_point;

static struct test {
    const char *name;
    unsigned routes;
    void (*run)(const pmfs_pool *);
} tests[100];
static size_t test_count;

void add_test(const char *name, unsigned routes, void (*run)(const pmfs_pool *)) {
    CHECK(test_count < sizeof tests / sizeof *tests);
    tests[test_count++] = (struct test){name, routes, run};
}

void fail(const char *file, int line, const char *expectation) {
    fprintf(stderr, "%s:%d: expected %s\n  errno: %m\n  message: %s\n", file, line, expectation,
            pmfs_errmsg());
    _exit(1);
}

static pmfs_pool *empty_pool(const char *file) {
    pmfs_pool *pool =
        route == OPENED ? pmfs_pool_create(file, POOL_SIZE) : pmfs_pool_connect(mount_point);
    CHECK(pool);
    return pool;
}

pmfs_pool *another_pool(void) { return empty_pool("other"); }

pmfs_file *create(const pmfs_pool *pool, const char *path) {
    pmfs_file *file = pmfs_open(pool, path, O_RDWR | O_CREAT | O_EXCL, 0644);
    CHECK(file);
    return file;
}

void put(const pmfs_pool *pool, const char *path, const char *text) {
    OK(pmfs_write_file(pool, path, text, strlen(text)));
}

bool holds(const pmfs_pool *pool, const char *path, const char *text) {
    char found[64];
    pmfs_file *file = pmfs_open(pool, path, O_RDONLY, 0);
    ssize_t length = pmfs_read(file, found, sizeof found);
    pmfs_close(file);
    return length == (ssize_t)strlen(text) && memcmp(found, text, length) == 0;
}

bool exists(const pmfs_pool *pool, const char *path) {
    struct stat status;
    return pmfs_lstat(pool, path, &status) == 0;
}

void check_scrub_is_clean(const pmfs_pool *pool) {
    pmfs_scrub_report report;
    OK(pmfs_pool_scrub(pool, &report));
    CHECK(report.inodes > 0 && report.repaired == 0 && report.damaged == 0);
}

static void remove_everything(const pmfs_pool *pool) {
    pmfs_dir *root = pmfs_opendir(pool, "/");
    for (pmfs_dirent entry; pmfs_readdir(root, &entry) == 1;)
        CHECK(pmfs_unlink(pool, entry.d_name) == 0 || pmfs_rmdir_all(pool, entry.d_name) == 0);
    OK(pmfs_closedir(root));
}

static void run(const struct test *test) {
    printf("%s: %s\n", route == OPENED ? "opened" : "connected", test->name);
    fflush(stdout);
    pmfs_pool *pool = empty_pool("own");
    test->run(pool);
    if (route == OPENED)
        check_scrub_is_clean(pool);
    remove_everything(pool);
    OK(pmfs_pool_close(pool));
    unlink("own");
    unlink("other");
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    mount_point = argv[1];
    umask(022);
    size_t passed = 0;
    for (route = OPENED; route <= CONNECTED; route++)
        for (const struct test *test = tests; test < tests + test_count; test++)
            if (test->routes & route && (argc == 2 || strstr(test->name, argv[2]))) {
                run(test);
                passed++;
            }
    CHECK(passed > 0);
    printf("%zu tests passed\n", passed);
    return 0;
}
