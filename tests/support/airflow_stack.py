"""Runs the Airflow services of docker-compose.yml as local processes.

They use the file's own commands and settings. Only addresses, directories and the parse interval
change, and every listener binds to 127.0.0.1.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from devtools.airflow_runner import ROOT, airflow_environment
from devtools.servers import HOST, find_free_ports
from tests.support.services import require_program

SERVERS = ("api-server", "dag-processor", "scheduler", "triggerer")


def load_compose_config(directory, **secrets):
    """Return the file as Compose resolves it, with newly generated secrets."""
    env_file = directory / ".env"
    script = ROOT / "deploy" / "write_secrets.py"
    subprocess.run([sys.executable, script, env_file], check=True, capture_output=True)
    command = [
        require_program("docker-compose"),
        "--env-file",
        env_file,
        "config",
        "--format",
        "json",
    ]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | secrets, capture_output=True)
    assert result.returncode == 0
    assert result.stderr == b""
    return json.loads(result.stdout)


def wait_until(condition, description, timeout=240):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(1)
    raise TimeoutError(f"timed out after {timeout} s waiting for {description}")


def create_client(url, username, password):
    """Return an HTTP client with the user's token, once the API server at `url` responds."""
    login = {"username": username, "password": password}
    token = wait_until(lambda: httpx.post(f"{url}/auth/token", json=login, timeout=60).json(), url)
    headers = {"Authorization": f"Bearer {token['access_token']}"}
    return httpx.Client(base_url=url, headers=headers, timeout=60)


@dataclass
class Stack:
    url: str
    password: str
    home: Path
    services: dict
    processes: list

    def __post_init__(self):
        self.client = create_client(self.url, "admin", self.password)

    @property
    def environment(self):
        return self.services["scheduler"]["environment"]

    @property
    def store(self):
        return self.environment["AIRFLOW__BIASGATE__STORE"]

    def call_api(self, method, path, body=None):
        response = self.client.request(method, f"/api/v2/{path}", json=body)
        assert response.is_success, response.text
        return response.json()

    def unpause_dag(self, dag_id):
        wait_until(lambda: self.client.get(f"/api/v2/dags/{dag_id}").is_success, dag_id)
        self.call_api("PATCH", f"dags/{dag_id}", {"is_paused": False})

    def trigger_dag(self, dag_id, **conf):
        """Start a run without a logical date, and return its path in the API."""
        self.unpause_dag(dag_id)
        run = self.call_api("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf})
        return f"dags/{dag_id}/dagRuns/{run['dag_run_id']}"

    def wait_for_run(self, run):
        """Wait until the run has ended, and return its task instances by id."""
        final_states = ("success", "failed")
        wait_until(lambda: self.call_api("GET", run)["state"] in final_states, f"{run} {self.home}")
        tasks = self.call_api("GET", f"{run}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in tasks}

    def get_xcom(self, run, task_id, key="return_value"):
        return self.call_api("GET", f"{run}/taskInstances/{task_id}/xcomEntries/{key}")["value"]

    def list_listening_addresses(self):
        parents = [psutil.Process(process.pid) for process in self.processes]
        children = [child for parent in parents for child in parent.children(recursive=True)]
        addresses = set()
        for process in (*parents, *children):
            with suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
        return addresses

    @contextmanager
    def start_restricted_server(self, usernames):
        """Start a second API server, under a URL prefix and with per-DAG permissions."""
        [port] = find_free_ports(1)
        url, passwords = f"http://{HOST}:{port}/prefix", self.home / "passwords.json"
        passwords.write_text(json.dumps(dict.fromkeys(usernames, self.password)))
        settings = {
            "AIRFLOW__API__BASE_URL": url,
            "AIRFLOW__CORE__AUTH_MANAGER": "tests.support.dag_auth_manager.DagAuthManager",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(f"{u}:viewer" for u in usernames),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "plugins")]),
        }
        command = ["airflow", "api-server", "--apps", "core", "--host", HOST, "--port", str(port)]
        service = {"command": command, "environment": self.environment | settings}
        with _start_service(self.home, "restricted-server", service):
            yield url


@contextmanager
def start_stack(home, postgres, s3, **settings):
    [port] = find_free_ports(1)
    config = load_compose_config(home, S3_ACCESS_KEY=s3.key, S3_SECRET_KEY=s3.secret)
    text = json.dumps(config["services"])
    for container_value, local_value in {
        "postgres:5432": f"{HOST}:{postgres.port}",
        "http://seaweedfs:8333": s3.endpoint,
        "api-server:8080": f"{HOST}:{port}",
        "localhost:8080": f"{HOST}:{port}",
        '"8080"': f'"{port}"',
        "0.0.0.0": HOST,
        "/opt/airflow/deploy": str(ROOT / "deploy"),
        "/opt/airflow": str(home),
    }.items():
        text = text.replace(container_value, local_value)
    services = json.loads(text)
    (home / "state").mkdir()
    # The Postgres image does this on its first start.
    password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    postgres.run(
        f"CREATE ROLE airflow LOGIN PASSWORD '{password}'",
        "CREATE DATABASE airflow OWNER airflow",
        *(ROOT / "deploy" / "databases.sql").read_text().splitlines(),
    )
    settings["AIRFLOW__CORE__DAGS_FOLDER"] = str(ROOT / "dags")
    # The DAG files do not change, and parsing them every 30 s would compete with the tasks.
    settings["AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL"] = "3600"
    for service in services.values():
        service["environment"] = airflow_environment(home, **service["environment"] | settings)
    with ExitStack() as exit_stack:
        with _start_service(home, "init", services["init"]) as init:
            assert init.wait() == 0, (home / "init.log").read_text()[-3000:]
        processes = [
            exit_stack.enter_context(_start_service(home, name, services[name])) for name in SERVERS
        ]
        admin_password = services["init"]["environment"]["ADMIN_PASSWORD"]
        stack = Stack(f"http://{HOST}:{port}", admin_password, home, services, processes)
        with closing(stack.client):
            yield stack


@contextmanager
def _start_service(home, name, service):
    with (home / f"{name}.log").open("ab") as log:
        process = subprocess.Popen(
            service["command"],
            env=service["environment"],
            cwd=home,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # Workers and tasks leave their parent's process group.
        descendants = []
        with suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.send_signal(signal.SIGKILL)
        process.wait()
