"""Everything about running many trainings. The command line is its only public interface."""
