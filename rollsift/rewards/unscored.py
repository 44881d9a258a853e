"""Narrows a batch down to the rows for which a reward has to be called."""

import time

import numpy as np
import pyarrow as pa

from rollsift.data.keys import codes_of, from_words
from rollsift.rewards.reward import CalledReward
from rollsift.rewards.scores import Known


class Unscored:
    """The rows of a batch that still need a call, and what is known of the others."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch
        self.places = np.arange(batch.num_rows)  # in the whole batch
        self.keys = np.zeros((batch.num_rows, 2), np.uint64)  # of their calls, once those are made
        self.served = np.ones(batch.num_rows, np.int64)  # how many rollouts each call is for
        self.known: list[Known] = []

    def __len__(self) -> int:
        return len(self.places)

    def settle(self, known: Known) -> None:
        """Takes out rows that need no call, which `known` numbers among those that are left."""
        rows, served = self.places[known.rows], self.served[known.rows]
        self.known.append(known._replace(rows=rows, served=served))
        if len(known.rows):
            left = np.delete(np.arange(len(self)), known.rows)
            self.batch, self.places = self.batch.take(left), self.places[left]
            self.keys, self.served = self.keys[left], self.served[left]

    def settle_plain(self, reward: CalledReward) -> None:
        """Takes out the rows that the reward can score a column at a time."""
        began = time.monotonic()
        if plain := reward.plain_scores(self.batch):
            scores, preds = plain
            rows, seconds = np.flatnonzero(~np.isnan(scores)), time.monotonic() - began
            preds = preds and preds.take(rows)
            self.settle(Known(rows, scores[rows], seconds / len(self), preds=preds))

    def share_calls(self, is_sample: np.ndarray) -> None:
        """Leaves one row for each key, whose result the others will get.

        It is a sample of the whole batch where one can be, so that the failure budget sees it.
        """
        codes = codes_of(from_words(self.keys))[0]
        order = np.argsort(~is_sample[self.places], kind="stable")
        originals = order[np.unique(codes[order], return_index=True)[1]][codes]
        copies = np.flatnonzero(originals != np.arange(len(self)))
        self.served = np.bincount(originals, minlength=len(self))
        self.settle(Known(copies, np.nan, 0.0, originals=self.places[originals[copies]]))
