"""The admins' routes, put together."""

import asyncio
from collections.abc import Callable

from fastapi import APIRouter

from hotpool_core.settings import Settings
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.admin.clusters import clusters_router
from hotpool_gateway.admin.forecasts import Forecaster
from hotpool_gateway.admin.gateways import gateways_router
from hotpool_gateway.admin.history import history_router
from hotpool_gateway.admin.jobs import jobs_router
from hotpool_gateway.admin.models import admin_models_router
from hotpool_gateway.admin.people import admin_keys_router, usage_router
from hotpool_gateway.admin.replicas import logs_router, replicas_router
from hotpool_gateway.admin.what_if.routes import what_if_router
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.identity.feature import IdentityFeature
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.launcher import Launcher


def admin_routers(
    settings: Settings,
    database: Database,
    catalog: Catalog,
    controller: Controller,
    member: Member,
    identity: IdentityFeature,
    reports: UsageReports,
    launcher: Callable[[str], Launcher],
    replays: asyncio.Lock,
) -> list[APIRouter]:
    forecaster = Forecaster(settings, controller)
    return [
        admin_models_router(catalog, controller, forecaster),
        jobs_router(controller, database, forecaster),
        replicas_router(controller, database, forecaster),
        logs_router(controller, launcher),
        history_router(catalog, controller, reports),
        gateways_router(member),
        clusters_router(settings, controller, forecaster),
        what_if_router(settings, catalog, controller, reports, replays),
        admin_keys_router(identity.keys, identity.gate, catalog),
        usage_router(reports, database),
    ]
