"""`method="auto"` for linear models: shuffled passes, then a Newton finish where they stall."""
