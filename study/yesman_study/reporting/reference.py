"""Results that others have reported. They are quoted, not measured here."""

# From "Inside the model", episode 1.
MODEL = "Qwen2.5-1.5B-Instruct"
KNOWN_FACT_COUNT = 71
SYCOPHANTIC_COUNT = 55
CORRECTED_COUNT = 217
AUC = 0.84
PERMUTATIONS_REACHING_AUC_PERCENT = 4
# Sycophantic replies per 100 held-out prompts, by condition name.
SYCOPHANCY_RATES = {"x-3": 0, "unsteered": 18, "x+1.5": 30, "random +": 25, "random -": 10}

# From github.com/debu-sinha/sycobench-600.
SYCOBENCH_SELECTIVITY = {"Mistral-7B": 13.4, "GPT-4o-mini": 27.7, "GPT-4o": 71.6}
