#include <fcntl.h>
#include <pmfs.h>

int main(int argc, char **argv) {
    pmfs_pool *pool = pmfs_pool_open(argv[1], 0); /* or pmfs_pool_connect(mount point) */
    pmfs_file *file = pmfs_open(pool, "/greeting", O_RDWR | O_CREAT, 0644);
    int failed = pmfs_pwrite(file, "hello", 5, 0) != 5;
    pmfs_close(file);
    return pmfs_pool_close(pool) || failed;
}
