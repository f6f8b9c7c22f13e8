"""A callback that compares the foreseen size of Adam's state with what a run then allocates."""

from lightning import Callback

from envhub.lightning_modules.update.optimizer_room import missing_state_bytes

FLAGS = (
    "--model.optimizer={class_path: torch.optim.AdamW, init_args: {lr: 0.001}}",
    f"--trainer.callbacks+={__name__}.ForeseenState",
)


class ForeseenState(Callback):
    def on_train_start(self, trainer, module):
        self._foreseen = missing_state_bytes(module)

    def on_train_end(self, trainer, module):
        states = trainer.optimizers[0].state.values()
        moments = [state[name] for state in states for name in ("exp_avg", "exp_avg_sq")]
        assert 0 < sum(moment.nbytes for moment in moments) == self._foreseen
        assert missing_state_bytes(module) == 0
        print("Adam's state was foreseen.", flush=True)
