"""What `htsr_npu.rewards` offered before each reward declared its parts."""

from htsr_npu.rewards.text import REWARDS

TEXT_REWARDS = {data_source: reward.score for data_source, reward in REWARDS.items()}
