"""System identification: fits the robot's model to its logs, and compares a log with the controller and the model."""
