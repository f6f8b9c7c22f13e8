"""The models of a run: the policy, the reference model, the critic and snapshots."""
