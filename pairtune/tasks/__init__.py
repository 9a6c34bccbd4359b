"""What labels mean."""

from pairtune.tasks.base import TASKS, Task, choose_task, kind_of, task_name

__all__ = ["TASKS", "Task", "choose_task", "kind_of", "task_name"]
