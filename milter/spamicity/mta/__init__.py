"""This package reads the configuration of Postfix and Sendmail."""
