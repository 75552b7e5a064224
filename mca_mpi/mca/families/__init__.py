"""What a model is: a rule by which causes combine, and the noise about their mean."""
