"""
Just enough of each protocol for a database's real driver to run a query, where no server can be had.

Athena's statements run on Trino, which is its engine. The others are read by sqlglot as the database's own
dialect, and run on DuckDB.
"""

import json
import socketserver
import struct
import threading
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, Self

import duckdb
import sqlglot
from aiohttp import web
from sqlglot import exp

from .api import Api, Request
from .process import HOST

#: Runs a statement, and returns the name and type of each column, and the rows.
Engine = Callable[[str], tuple[list[tuple[str, str]], list[Any]]]


class Duck:
    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False})

    def __call__(self, sql: str, parameters: Any = None) -> tuple[list[tuple[str, str]], list[Any]]:
        # DuckDB converts an ordinary string to a column's type, but not N'...'.
        tree = sqlglot.parse_one(sql, read=self.dialect).transform(
            lambda node: exp.Literal.string(node.this) if isinstance(node, exp.National) else node
        )
        statement = tree.sql("duckdb")
        with closing(self.database.cursor()) as cursor:
            rows = cursor.execute(statement, parameters).fetchall()
            return [(column[0], str(column[1])) for column in cursor.description], rows


class Athena(Api):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine, self._queries = engine, {}
        self.handlers["/"] = self._answer

    def _answer(self, request: Request) -> web.Response:
        action, given = request.headers["X-Amz-Target"].partition(".")[2], json.loads(request.body)
        if action == "StartQueryExecution":
            name, sql = uuid.uuid4().hex, given["QueryString"]
            try:
                self._queries[name] = sql, {"State": "SUCCEEDED"}, *self._engine(sql)
            except Exception as error:
                self._queries[name] = sql, {"State": "FAILED", "StateChangeReason": str(error)}, [], []
            return web.json_response({"QueryExecutionId": name})
        sql, status, columns, rows = self._queries[name := given["QueryExecutionId"]]
        if action == "GetQueryExecution":
            execution = {"QueryExecutionId": name, "Query": sql, "StatementType": "DML", "Status": status}
            return web.json_response({"QueryExecution": execution})
        sizes = {"Precision": 0, "Scale": 0, "Nullable": "UNKNOWN"}
        info = [{"Name": name, "Type": kind.partition("(")[0], **sizes} for name, kind in columns]
        lines = [{"Data": list(map(self._cell, row))} for row in [[name for name, _ in columns], *rows]]
        return web.json_response({"ResultSet": {"ResultSetMetadata": {"ColumnInfo": info}, "Rows": lines}})

    @staticmethod
    def _cell(value: Any) -> dict[str, str]:
        text = value.isoformat(" ", "milliseconds") if isinstance(value, datetime) else str(value)
        return {} if value is None else {"VarCharValue": text}


class BigQuery(Api):
    """For the project `tests`."""

    _TYPES = (("VARCHAR", "STRING"), ("BIGINT", "INTEGER"), ("DECIMAL", "NUMERIC"))

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self.handlers["/bigquery/v2/projects/tests/jobs"] = self._insert_job

    def _insert_job(self, request: Request) -> web.Response:
        job = json.loads(request.body)
        query, name = job["configuration"]["query"], job["jobReference"]["jobId"]
        job["status"], result = {"state": "DONE"}, {"jobReference": job["jobReference"], "jobComplete": True}
        try:
            if query["useLegacySql"] and "`" in query["query"]:
                raise ValueError("Invalid table name [Try using standard SQL]")
            columns, rows = self._engine(query["query"])
            fields = [{"name": name, "type": self._type(kind)} for name, kind in columns]
            result |= {"schema": {"fields": fields}, "totalRows": str(len(rows))}
            result |= {"rows": [{"f": [{"v": self._cell(cell)} for cell in row]} for row in rows]}
        except Exception as error:
            job["status"]["errorResult"] = {"reason": "invalidQuery", "message": str(error)}
        self.reply(f"/bigquery/v2/projects/tests/jobs/{name}", body=job)
        for root in ("/bigquery/v2", ""):  # the hook has two clients
            self.reply(f"{root}/projects/tests/queries/{name}", body=result)
        return web.json_response(job)

    def _type(self, kind: str) -> str:
        return dict(self._TYPES).get(kind.partition("(")[0], kind)

    @staticmethod
    def _cell(value: Any) -> str | None:
        if isinstance(value, datetime):
            return f"{value.replace(tzinfo=UTC).timestamp():.15E}"
        return None if value is None else str(value)


class Databricks(Api):
    """Thrift over HTTP."""

    def __init__(self, engine: Duck) -> None:
        super().__init__()
        self._engine = engine
        self.handlers["/sql"] = self._answer

    def _answer(self, request: Request) -> web.Response:
        from databricks.sql.thrift_api.TCLIService import TCLIService
        from thrift.protocol.TBinaryProtocol import TBinaryProtocol
        from thrift.transport.TTransport import TMemoryBuffer

        reply = TMemoryBuffer()
        TCLIService.Processor(self).process(
            TBinaryProtocol(TMemoryBuffer(request.body)), TBinaryProtocol(reply)
        )
        return web.Response(body=reply.getvalue())

    def OpenSession(self, request: Any) -> Any:
        from databricks.sql.thrift_api.TCLIService import ttypes as t

        handle = t.TSessionHandle(t.THandleIdentifier(uuid.uuid4().bytes, b"secret"))
        version = t.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V8
        return t.TOpenSessionResp(t.TStatus(0), version, handle, canUseMultipleCatalogs=True)

    def CloseSession(self, request: Any) -> Any:
        from databricks.sql.thrift_api.TCLIService import ttypes as t

        return t.TCloseSessionResp(t.TStatus(0))

    def ExecuteStatement(self, request: Any) -> Any:
        from databricks.sql.thrift_api.TCLIService import ttypes as t

        ok = t.TStatus(0)
        try:
            parameters = {each.name: self._typed(each) for each in request.parameters or ()}
            columns, rows = self._engine(request.statement, parameters)
        except Exception as error:
            return t.TExecuteStatementResp(t.TStatus(t.TStatusCode.ERROR_STATUS, errorMessage=str(error)))
        descriptions, data = [], []
        for n, (name, kind) in enumerate(columns):
            kind = {"VARCHAR": "STRING", "INTEGER": "BIGINT"}.get(kind, kind.partition("(")[0])
            sizes = {"precision": t.TTypeQualifierValue(10), "scale": t.TTypeQualifierValue(1)}
            qualifiers = t.TTypeQualifiers(sizes) if kind == "DECIMAL" else None
            entry = t.TTypeEntry(t.TPrimitiveTypeEntry(getattr(t.TTypeId, f"{kind}_TYPE"), qualifiers))
            descriptions.append(t.TColumnDesc(name, t.TTypeDesc([entry]), n))
            cells = [row[n] for row in rows]
            nulls = sum((cell is None) << i for i, cell in enumerate(cells)).to_bytes(
                len(cells) // 8 + 1, "little"
            )
            if kind == "BIGINT":
                data.append(t.TColumn(i64Val=t.TI64Column([cell or 0 for cell in cells], nulls)))
            else:
                data.append(t.TColumn(stringVal=t.TStringColumn(list(map(str, cells)), nulls)))
        results = t.TSparkDirectResults(
            t.TGetOperationStatusResp(ok, t.TOperationState.FINISHED_STATE),
            t.TGetResultSetMetadataResp(
                ok, t.TTableSchema(descriptions), t.TSparkRowSetType.COLUMN_BASED_SET
            ),
            t.TFetchResultsResp(ok, False, t.TRowSet(0, [], data)),
            t.TCloseOperationResp(ok),
        )
        handle = t.TOperationHandle(t.THandleIdentifier(uuid.uuid4().bytes, b"secret"), 0, True)
        return t.TExecuteStatementResp(ok, handle, results)

    def _typed(self, parameter: Any) -> Any:
        return self._engine(f"SELECT CAST(:v AS {parameter.type})", {"v": parameter.value.stringValue})[1][0][
            0
        ]


class SqlServer(AbstractContextManager[Any]):
    """TDS 7.1 without encryption. Each column is a 64-bit integer, a decimal with one place, or text."""

    password = "mssql-s3cret-pw"
    _NUMBERS = MappingProxyType({"INTEGER": "26 08", "BIGINT": "26 08", "DECIMAL": "6a 05 09 01"})

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._server = socketserver.ThreadingTCPServer((HOST, 0), lambda client, *_: self._serve(client))
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client: Any) -> None:
        stream, message = client.makefile("rb"), b""
        while len(header := stream.read(8)) == 8:
            kind, is_last, size = struct.unpack(">BBH4x", header)
            message += stream.read(size - 8)
            if is_last & 1:
                reply, message = self._reply(kind, message), b""
                for start in range(0, len(reply), 4000):
                    part = reply[start : start + 4000]
                    client.sendall(struct.pack(">BBH4x", 4, start + 4000 >= len(reply), len(part) + 8) + part)

    def _reply(self, kind: int, message: bytes) -> bytes:
        if kind == 18:  # before the login: a version, and "encryption is not supported"
            return bytes.fromhex("00000b0006 0100110001 ff 080000000000 02")
        if kind == 16:
            scrambled = bytes((b << 4 & 255 | b >> 4) ^ 0xA5 for b in self.password.encode("utf-16-le"))
            if scrambled not in message:
                return self._error(18456, "Login failed for user 'sa'.")
            return self._token(0xAD, bytes.fromhex("01 71000001 00 08000000")) + self._done(0)
        sql = message.decode("utf-16-le")
        if kind != 1 or sql.upper().startswith(("SET", "BEGIN", "COMMIT", "IF", "USE")):
            return self._done(0x20 if kind == 6 else 0)
        try:
            columns, rows = self._engine(sql)
        except Exception as error:
            return self._error(102, str(error))
        kinds = [kind.partition("(")[0] for _, kind in columns]
        reply = struct.pack("<BH", 0x81, len(columns))
        for (name, _), kind in zip(columns, kinds, strict=True):
            reply += bytes.fromhex("0000 0100" + self._NUMBERS.get(kind, "e7 401f 0904d00034"))
            reply += bytes([len(name)]) + name.encode("utf-16-le")
        for row in rows:
            reply += b"\xd1" + b"".join(map(self._cell, row, kinds))
        return reply + self._done(0x10, len(rows))

    def _cell(self, value: Any, kind: str) -> bytes:
        if value is None:
            return b"\0" if kind in self._NUMBERS else b"\xff\xff"
        if kind == "DECIMAL":
            return struct.pack("<BBI", 5, value >= 0, int(abs(value) * 10))
        text = str(value).encode("utf-16-le")
        return struct.pack("<Bq", 8, value) if kind in self._NUMBERS else struct.pack("<H", len(text)) + text

    def _error(self, number: int, text: str) -> bytes:
        body = struct.pack("<IBBH", number, 1, 15, len(text)) + text.encode("utf-16-le") + bytes(4)
        return self._token(0xAA, body) + self._done(2)

    @staticmethod
    def _token(kind: int, body: bytes) -> bytes:
        return struct.pack("<BH", kind, len(body)) + body

    @staticmethod
    def _done(status: int, count: int = 0) -> bytes:
        return struct.pack("<BHHI", 0xFD, status, 0xC1, count)
