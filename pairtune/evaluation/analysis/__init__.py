"""How each task is judged: its baselines, and the words, tables, charts and mistakes to show.

`Analysis` works for any task. One that deserves more gets a subclass here, and a line in `analyse`.
"""

from pairtune.evaluation.analysis.base import Analysis
from pairtune.evaluation.analysis.classification import ClassificationAnalysis
from pairtune.evaluation.analysis.multilabel import MultiLabelAnalysis
from pairtune.evaluation.analysis.ranking import RankingAnalysis
from pairtune.evaluation.analysis.regression import RegressionAnalysis
from pairtune.evaluation.analysis.tagging import TaggingAnalysis
from pairtune.evaluation.scores import Scored
from pairtune.tasks import Classification, MultiLabel, Ranking, Regression, Tagging


def analyse(split: Scored) -> Analysis:
    """The analysis that suits the split's task."""
    match split.task:
        case Classification() as task:
            return ClassificationAnalysis(task, split)
        case Regression() as task:
            return RegressionAnalysis(task, split)
        case Ranking() as task:
            return RankingAnalysis(task, split)
        case Tagging() as task:
            return TaggingAnalysis(task, split)
        case MultiLabel() as task:
            return MultiLabelAnalysis(task, split)
    return Analysis(split.task, split)
