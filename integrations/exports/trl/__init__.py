"""Episodes as rows for the SFT and DPO trainers of TRL."""
