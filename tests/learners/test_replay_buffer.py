"""The replay buffer's insertion and sampling."""

import numpy as np

from surefoot.learners.replay_buffer import ReplayBuffer, Transitions


def test_replay_buffer_retains_latest_valid_transitions():
    buffer = ReplayBuffer.create_empty(capacity=4, observation_size=1, action_size=1)
    for step in range(3):
        values = np.float32([3 * step, 3 * step + 1, 3 * step + 2])
        transitions = Transitions(
            observation=values, action=-values, reward=values, is_nonterminal=values, next_observation=values + 1
        )
        buffer.add(transitions, valid=np.array([True, False, True]))
    batch = Transitions.from_rows(buffer.sample((200,), np.random.default_rng(0)), action_size=1)
    assert set(batch.reward) == {3, 5, 6, 8}
    np.testing.assert_array_equal(batch.next_observation, 1 - batch.action)
