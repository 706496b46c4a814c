CREATE DATABASE warehouse OWNER airflow;
CREATE DATABASE mlflow OWNER airflow;
