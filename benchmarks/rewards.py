"""The benchmark's rewards, and their peers: python rewards.py loop|pool REWARD FILE."""

import sys
import time


def nothing(solution_str: str) -> float:
    return float(solution_str[-1])


def _spin(seconds: float, solution_str: str) -> float:
    """By the CPU's clock, so that a call which has to share its core takes longer."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return nothing(solution_str)


def one_ms(solution_str: str) -> float:
    return _spin(0.001, solution_str)


def ten_ms(solution_str: str) -> float:
    return _spin(0.01, solution_str)


def slow(solution_str: str) -> float:
    return _spin(0.1, solution_str)


def hangs(solution_str: str) -> float:
    return _spin(1e9 if int(solution_str) % 100 == 50 else 0.001, solution_str)


if __name__ == "__main__":
    from concurrent.futures import ProcessPoolExecutor

    import pyarrow.parquet as pq

    how, name, path = sys.argv[1:]
    reward, responses = globals()[name], pq.read_table(path)["response"].to_pylist()
    if how == "loop":
        scores = [reward(response) for response in responses]
    else:
        with ProcessPoolExecutor() as pool:
            scores = [f.result() for f in [pool.submit(reward, text) for text in responses]]
