// What the tests of the C library share. scripts/c-test builds and runs them.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pmfs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, POOL_SIZE = 32 << 20 };
enum route { OPENED = 1, CONNECTED = 2 };

// How the running test reaches its pool.
extern enum route route;

void add_test(const char *name, unsigned routes, void (*run)(const pmfs_pool *));
void fail(const char *file, int line, const char *expectation) __attribute__((noreturn));

// A test gets an empty pool, and runs in a directory where it may make the file "other".
#define TEST_ON(routes, name)                                                                      \
    static void name(const pmfs_pool *pool);                                                       \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, routes, name); }   \
    static void name(const pmfs_pool *pool __attribute__((unused)))
#define TEST(name) TEST_ON(OPENED | CONNECTED, name)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == 0)
#define FAILS(expected, call) CHECK((errno = 0, (call) == -1) && errno == (expected))
#define GIVES_NULL(expected, call) CHECK((errno = 0, (call) == NULL) && errno == (expected))
// A pool that is closed, or is the parent process's, refuses changes as a read-only one does.
#define OUT_OF_REACH(call) CHECK((call) == -1 && (errno == EBADF || errno == EROFS))
#define SAYS(text) CHECK(strstr(pmfs_errmsg(), text))

// Another handle on an empty pool, by the test's route, for the test to close.
pmfs_pool *another_pool(void);
pmfs_file *create(const pmfs_pool *pool, const char *path);
void put(const pmfs_pool *pool, const char *path, const char *text);
bool holds(const pmfs_pool *pool, const char *path, const char *text);
bool exists(const pmfs_pool *pool, const char *path);
void check_scrub_is_clean(const pmfs_pool *pool);
