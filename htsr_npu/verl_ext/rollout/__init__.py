"""Sample answers with transformers or vLLM, and check that the sampler holds the policy's weights."""
