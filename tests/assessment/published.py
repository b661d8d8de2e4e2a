"""Worked examples of Olofsson et al. (2014) and Stehman (2014). Rows are map classes."""

import numpy as np

OLOFSSON_COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
OLOFSSON_PIXELS = [200_000, 150_000, 3_200_000, 6_450_000]
#: Each is an estimate and 1.96 standard errors.
OLOFSSON = {
    "users_accuracy": [(0.880000, 0.074041), (0.733333, 0.100757), (0.927273, 0.039745), (0.963077, 0.020534)],
    "producers_accuracy": [(0.748661, 0.213310), (0.847156, 0.254408), (0.934509, 0.034324), (0.961609, 0.018362)],
}
OLOFSSON_HECTARES = [(21_158, 6_158), (11_686, 3_756), (285_770, 15_510), (581_386, 16_282)]

STEHMAN_PIXELS = [40_000, 30_000, 20_000, 10_000]
STEHMAN_MAP = ["AAAAAAABBB", "ABBBBBBBBB", "BBCCCCCCBB", "DDDDDDDDDD"]
STEHMAN_REFERENCE = ["AAAAACBABC", "ABBBBBAABB", "CCCCCDDBBA", "DDDDDDDCCB"]
