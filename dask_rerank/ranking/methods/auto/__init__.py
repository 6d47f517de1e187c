"""The default method. docs/auto.md gives its formulas, and what each part contributes."""
