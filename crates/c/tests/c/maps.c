#include "test.h"

TEST(a_read_only_map_outlasts_writes_and_its_file) {
    pmfs_map *map;
    put(pool, "/a", "hello");
    pmfs_file *file = pmfs_open(pool, "/a", O_RDONLY, 0);
    GIVES_NULL(EINVAL, pmfs_mmap(file, 0, 6, PROT_READ, &map));
    GIVES_NULL(EINVAL, pmfs_mmap(file, 0, 5, PROT_EXEC, &map));
    GIVES_NULL(EACCES, pmfs_mmap(file, 0, 5, PROT_READ | PROT_WRITE, &map));
    const char *bytes = pmfs_mmap(file, 1, 4, PROT_READ, &map);
    OK(pmfs_close(file));
    put(pool, "/a", "other");
    CHECK(bytes && !memcmp(bytes, "ello", 4));
    FAILS(EACCES, pmfs_persist(map, bytes, 1));
    OK(pmfs_munmap(map));
}

TEST(stores_through_a_writable_map_reach_the_file) {
    char byte;
    pmfs_map *map;
    pmfs_file *file = create(pool, "/a");
    OK(pmfs_ftruncate(file, 8));
    char *bytes = pmfs_mmap(file, 0, 8, PROT_READ | PROT_WRITE, &map);
    CHECK(bytes);
    memcpy(bytes, "abcd", 4);
    OK(pmfs_persist(map, bytes, 4));
    OK(pmfs_memcpy_persist(map, bytes + 4, "efgh", 4));
    FAILS(EINVAL, pmfs_persist(map, bytes + 4, 5));
    FAILS(EINVAL, pmfs_persist(map, bytes, SIZE_MAX));
    FAILS(EINVAL, pmfs_persist(map, &byte, 1));
    FAILS(EINVAL, pmfs_memcpy_persist(map, bytes + 5, "efgh", 4));
    FAILS(EBUSY, pmfs_pread(file, &byte, 1, 0));
    OK(pmfs_munmap(map));
    OK(pmfs_close(file));
    CHECK(holds(pool, "/a", "abcdefgh"));
}

TEST(closing_a_pool_never_takes_a_map_away) {
    pmfs_map *map;
    pmfs_pool *other = another_pool();
    pmfs_file *file = create(other, "/a");
    OK(pmfs_ftruncate(file, 1));
    char *bytes = pmfs_mmap(file, 0, 1, PROT_READ | PROT_WRITE, &map);
    OK(pmfs_close(file));
    if (route == OPENED)
        FAILS(EBUSY, pmfs_pool_close(other));
    else
        OK(pmfs_pool_close(other));

    *bytes = 'x';
    OK(pmfs_persist(map, bytes, 1));
    OK(pmfs_munmap(map));
    CHECK(holds(route == OPENED ? other : pool, "/a", "x"));
    if (route == OPENED)
        OK(pmfs_pool_close(other));
}
