"""From a pair model to matches between two tables, and to clusters within one."""
