"""Moves money between accounts from several processes, and prints the commits per second.

bank.py DATABASE JOURNAL_MODE SECONDS
"""

import multiprocessing
import random
import sqlite3
import sys
import time
from contextlib import closing

ACCOUNTS = 10_000
PROCESSES = 3


def connect(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=600, isolation_level=None)
    database.execute("PRAGMA synchronous = FULL")
    return database


def transfer(path: str, deadline: float) -> int:
    commits = 0
    with closing(connect(path)) as database:
        while time.monotonic() < deadline:
            database.execute("BEGIN IMMEDIATE")
            for amount in (1, -1):
                database.execute(
                    "UPDATE accounts SET money = money + ?, moves = moves + 1 WHERE id = ?",
                    (amount, random.randrange(ACCOUNTS)),
                )
            database.execute("COMMIT")
            commits += 1
    return commits


def main(path: str, journal_mode: str, seconds: float) -> None:
    with closing(connect(path)) as database:
        database.executescript(f"""
            PRAGMA journal_mode = {journal_mode};
            CREATE TABLE accounts(id INTEGER PRIMARY KEY, money, moves, filler);
            WITH ids(id) AS (SELECT 0 UNION SELECT id + 1 FROM ids LIMIT {ACCOUNTS})
            INSERT INTO accounts SELECT id, 0, 0, randomblob(100) FROM ids
        """)
    with multiprocessing.Pool(PROCESSES) as workers:
        jobs = [(path, time.monotonic() + seconds)] * PROCESSES
        commits = sum(workers.starmap(transfer, jobs))
    with closing(connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        totals = database.execute("SELECT sum(money), sum(moves) FROM accounts")
        assert commits > 0
        assert totals.fetchone() == (0, 2 * commits)
    print(round(commits / seconds))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
