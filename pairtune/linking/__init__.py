"""Record linkage: matches between two tables, and clusters of duplicates within one.

A `Matcher` takes `Tables`, finds candidate pairs, and scores them by their fields (`Signals` and
`Weights`), by a fine-tuned model (`ModelScorer`), or by both. `partners` and `clusters` turn the
scores into `Matches`. `LabelledPairs` are the user's answers, which are learnt from and obeyed.
"""
