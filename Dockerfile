FROM apache/airflow:3.4.1-python3.14

COPY --chown=airflow:0 pyproject.toml README.md /tmp/biasgate/
COPY --chown=airflow:0 metrics_core /tmp/biasgate/metrics_core
COPY --chown=airflow:0 docs/runbooks /tmp/biasgate/docs/runbooks
COPY --chown=airflow:0 plugins /tmp/biasgate/plugins
# Naming Airflow's version keeps pip from moving it.
RUN pip install --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" \
        apache-airflow-providers-amazon apache-airflow-providers-postgres \
        "/tmp/biasgate[demo,s3,postgres,mlflow]" \
    && mkdir -p /opt/airflow/state

COPY --chown=airflow:0 deploy/init.py /opt/airflow/deploy/init.py
