"""The part of a response that may hold its answer, for every built-in grader."""

from rollsift.data import final_words

THINK, END_OF_THOUGHT = final_words.THINK
opens_a_thought, own_words = final_words.opened_by, final_words.own_words
after_reasoning = final_words.final_words
